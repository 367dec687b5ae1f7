-- Builds the only globals that scripts see. The arguments are the parts that are written in Rust.
local native, bit, json, null, version = ...
local call, protected_call = native.call, native.pcall

local redis = {
    call = call,
    pcall = protected_call,
    error_reply = function(text)
        text = string.gsub(text, "^%-", "")
        return { err = if string.find(text, " ", 1, true) then text else "ERR " .. text }
    end,
    status_reply = function(text)
        return { ok = text }
    end,
    sha1hex = native.sha1hex,
    -- Older scripts call this first. Sepal always logs effects, not scripts.
    replicate_commands = function()
        return true
    end,
    -- Messages are dropped: they could carry items into the server's log.
    log = function() end,
    REDIS_VERSION = version,
    LOG_DEBUG = 0,
    LOG_VERBOSE = 1,
    LOG_NOTICE = 2,
    LOG_WARNING = 3,
}

-- As in Redis, a script that catches a command's error gets its text.
local function unwrap_error(ok, ...)
    local error_value = ...
    if not ok and type(error_value) == "table" and type(rawget(error_value, "err")) == "string" then
        return false, error_value.err
    end
    return ok, ...
end

local function unwrap_reply(ok, reply)
    if type(reply) == "table" and reply.err then
        return false, reply.err
    end
    return ok, reply
end

local cjson = { encode = json.encode, decode = json.decode, null = null }

local math = table.clone(math)
math.mod = math.fmod

local globals = {
    redis = table.freeze(redis),
    bit = table.freeze(bit),
    cjson = table.freeze(cjson),
    math = table.freeze(math),
    pcall = function(...)
        -- Raising an error costs more than several commands, so `pcall(redis.call, ...)` avoids it.
        if (...) == call then
            return unwrap_reply(pcall(protected_call, select(2, ...)))
        end
        return unwrap_error(pcall(...))
    end,
}
for name in string.gmatch([[
    assert error getmetatable ipairs next pairs rawequal rawget rawset
    select setmetatable string table tonumber tostring type unpack xpcall
]], "%S+") do
    globals[name] = _G[name]
end
setmetatable(globals, {
    __index = function(_, name)
        error("Script attempted to access nonexistent global variable '" .. tostring(name) .. "'", 2)
    end,
})

return table.freeze(globals)
