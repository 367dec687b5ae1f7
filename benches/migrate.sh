#!/usr/bin/env bash
# Times `sepal migrate` for many small filters, from Sepal and optionally from a Redis with Bloom filters.
#
#     benches/migrate.sh target/release/sepal [PEER_PORT]
#
# The peer must listen on 127.0.0.1. Only its keys that start with `bench:` are modified. FILTER_COUNT sets the number
# of filters. The script needs `redis-cli`, and its Sepal servers use the default settings.
set -euo pipefail

sepal=$1
peer_port=${2:-}
filter_count=${FILTER_COUNT:-20000}
directory=$(mktemp -d)
server_pids=()
trap 'kill "${server_pids[@]}"; wait; rm -r "$directory"' EXIT

# Starts a server with the name $1, and sets `port` to its port.
start_server() {
    "$sepal" --port auto --dir "$directory/$1" > "$directory/$1.log" 2>&1 &
    server_pids+=($!)
    for _ in $(seq 100); do
        sleep 0.1
        port=$(grep -oP '127\.0\.0\.1:\K\d+' "$directory/$1.log" | head -1 || true)
        [[ $port && $(redis-cli -p "$port" DBSIZE) == 0 ]] && return
    done
    cat "$directory/$1.log" >&2
    return 1
}

# Sends the command $2 to port $1 once per filter, with the filter's key in place of `%s`.
send_for_each_filter() {
    seq -f 'bench:%.0f' "$filter_count" | awk -v format="$2" '{ printf format "\r\n", $0 }' |
        redis-cli -p "$1" --pipe > /dev/null
}

# Prints the time of three migrations from port $2, whose filters have the creation options $3.
measure_source() {
    send_for_each_filter "$2" "BF.INSERT %s $3 ITEMS a b c d e f g h i j"
    for _ in 1 2 3; do
        redis-cli -p "$target_port" FLUSHALL > /dev/null
        TIMEFORMAT="$1: %R s"
        time "$sepal" migrate "redis://127.0.0.1:$2" --match 'bench:*' --url "redis://127.0.0.1:$target_port"
    done
    send_for_each_filter "$2" "DEL %s"
}

start_server target
target_port=$port
start_server source
measure_source "Sepal, plain" "$port" ""
measure_source "Sepal, classic" "$port" CLASSIC
if [[ $peer_port ]]; then
    measure_source Redis "$peer_port" ""
fi
