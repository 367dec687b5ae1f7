//! The table of speed workloads and their fixtures. To add a workload, add an entry to [`list_workloads`].

use crate::fixture::Fixture;
use crate::support::dataset::KeyDistribution::{PerItem, Random, Single};
use crate::support::generator::Concurrency;
use crate::workload::ItemSource::{Absent, Consumed, New, Present, Removed, Unchecked};
use crate::workload::{LARGE_CAPACITY, UNPIPELINED, Workload};

/// The workloads that add to this filter share the last 10% of its capacity. Their item counts sum to less
/// than 2 million, so five rounds need no rebuild.
const LARGE: Fixture = Fixture::reserved("large", LARGE_CAPACITY);
const CLASSIC: Fixture = Fixture::reserved("classic", LARGE_CAPACITY).with_sepal_flags("CLASSIC");
const COUNTING: Fixture = Fixture::reserved("counting", LARGE_CAPACITY).with_sepal_flags("COUNTING");
const DELETABLE: Fixture = Fixture::reserved("deletable", LARGE_CAPACITY).with_sepal_flags("DELETABLE");
/// All items arrive in one generation, which grows to three layers.
const WINDOW: Fixture = Fixture::reserved("window", LARGE_CAPACITY).with_sepal_flags("WINDOW 86400");
const CUCKOO: Fixture = Fixture {
    is_cuckoo: true,
    fill_template: "CF.INSERT $key ITEMS $items",
    ..Fixture::reserved("cuckoo", LARGE_CAPACITY)
};
const SMALL: Fixture = Fixture::reserved("small", 100_000);
/// The layers double from a capacity of 100, so the last layer is full at 13.1 million items.
pub(crate) const GROWN: Fixture = Fixture::auto_created("grown", Single, 10_000_000, 13_000_000);
const RATE_1E_1: Fixture = Fixture::reserved("loose", 20_000_000).with_error_rate(0.1);
const RATE_1E_6: Fixture = Fixture::reserved("strict", 20_000_000).with_error_rate(1e-6);
const RATE_1E_9: Fixture = Fixture::reserved("strictest", 10_000_000).with_error_rate(1e-9);
/// Its workload alternates lookups and adds, so only every second batch is stored.
const READ_WRITE: Fixture = Fixture { initial_item_count: 0, ..Fixture::reserved("hot", 20_000_000) };
const SCRIPTED: Fixture = Fixture { initial_item_count: 0, ..Fixture::reserved("scripted", 2_000_000) };
/// The peer rejects this capacity, and uses a filter of `LARGE_CAPACITY` instead.
const HUGE: Fixture = Fixture {
    is_oversized: true,
    initial_item_count: 90_000_000,
    ..Fixture::reserved("huge", 7_700_000_000)
};
const SHORT_ITEMS: Fixture = Fixture::reserved("short", SMALL.capacity).with_item_bytes(4);
const LONG_ITEMS: Fixture = Fixture::reserved("long", SMALL.capacity).with_item_bytes(2048);
const MANY_FILTERS: Fixture =
    Fixture::auto_created("many", Random { key_count: 100_000 }, 2_000_000, 2_000_000);
const MILLION_FILTERS: Fixture = Fixture {
    is_oversized: true,
    ..Fixture::auto_created("million", Random { key_count: 1_000_000 }, 5_000_000, 5_000_000)
};
const KEY_COUNT: u64 = 200_000;
const EXISTING_KEYS: Fixture = Fixture::auto_created("keys", PerItem, KEY_COUNT, KEY_COUNT);
const NEW_KEYS: Fixture = Fixture::auto_created("new", PerItem, 0, KEY_COUNT);
const NEW_LONG_KEYS: Fixture =
    Fixture::auto_created("production:tenant:42:notifications:seen-by-user", PerItem, 0, KEY_COUNT);
const MILLION_NEW_KEYS: Fixture =
    Fixture { is_oversized: true, ..Fixture::auto_created("all-new", PerItem, 0, 1_000_000) };
const MARKERS: Fixture = Fixture {
    fill_template: "SET $key 1 EX 3000",
    ..Fixture::auto_created("markers", PerItem, KEY_COUNT, KEY_COUNT)
};

const MEXISTS: &str = "BF.MEXISTS $key $items";
pub(crate) const MADD: &str = "BF.MADD $key $items";
const MDEL: &str = "BF.MDEL $key $items";
const GUARD: &str = "BF.GUARD $key $items";
const CF_MEXISTS: &str = "CF.MEXISTS $key $items";
const CF_EXISTS: &str = "CF.EXISTS $key $item";
pub(crate) const EXISTS: &str = "BF.EXISTS $key $item";
pub(crate) const ADD: &str = "BF.ADD $key $item";
const INSERT_WITH_OPTIONS: &str = "BF.INSERT $key CAPACITY 200 ERROR 0.001 ITEMS $items";
const ALTERNATING_RESERVES: &str = "BF.RESERVE $key 0.01 100; BF.RESERVE $key 0.001 50";
const EVALSHA: &str = "EVALSHA $sha 1 $key $item";
const MIXED: &str = "BF.EXISTS $key $item; BF.ADD $key $item; BF.CARD $key; TTL $key";
const PASS_THROUGH_SCRIPT: &str = "return redis.call('BF.EXISTS', KEYS[1], ARGV[1])";
const BRANCHING_SCRIPT: &str = "if redis.call('BF.EXISTS', KEYS[1], ARGV[1]) == 1 then return 1 end return 0";
const BATCH_EVALSHA: &str = "EVALSHA $sha 1 $key $items";
const BATCH_PASS_THROUGH_SCRIPT: &str = "return redis.call('BF.MEXISTS', KEYS[1], unpack(ARGV))";
const ADD_AND_EXPIRE_SCRIPT: &str = "
    local is_new = redis.call('BF.ADD', KEYS[1], ARGV[1])
    redis.call('EXPIRE', KEYS[1], ARGV[2])
    return is_new";
/// While the marker key exists, the filter is incomplete and every item may be present.
const MARKER_SCRIPT: &str = "
    if redis.call('EXISTS', KEYS[2]) == 1 then return 1 end
    return redis.call('BF.EXISTS', KEYS[1], ARGV[1])";
const LOOP_SCRIPT: &str = "
    local results = {}
    for index, item in ipairs(ARGV) do
        if redis.call('BF.EXISTS', KEYS[1], item) == 1 then results[index] = 1 else results[index] = 0 end
    end
    return results";
const CAUGHT_ERROR_SCRIPT: &str = "
    redis.pcall('BF.RESERVE', KEYS[1], 0.01, 1000)
    return redis.call('BF.EXISTS', KEYS[1], ARGV[1])";
const JSON_SCRIPT: &str = "
    local event = cjson.decode(cjson.encode({item = ARGV[1], tags = {'a', 'b'}, score = 1.5}))
    return redis.call('BF.EXISTS', KEYS[1], event.item)";
/// The arguments of a template cannot contain spaces.
const EVAL: &str = "EVAL return(math.min(redis.call('BF.EXISTS',KEYS[1],ARGV[1]),1)) 1 $key $item";

pub(crate) fn list_workloads() -> Vec<Workload> {
    [list_basic_workloads(), list_script_workloads(), list_variant_workloads()].concat()
}

#[rustfmt::skip]
fn list_basic_workloads() -> Vec<Workload> {
    vec![
        Workload::new("BF.MEXISTS 1000, large, present", LARGE, MEXISTS, Present).batch_size(1000).show_in_chart(),
        Workload::new("BF.MEXISTS 1000, large, absent", LARGE, MEXISTS, Absent).batch_size(1000),
        Workload::new("BF.MADD 1000, large", LARGE, MADD, New(800_000)).batch_size(1000).show_in_chart(),
        Workload::new("BF.MEXISTS 1000, small, present", SMALL, MEXISTS, Present).batch_size(1000).show_in_chart(),
        Workload::new("BF.MEXISTS 1000, small, absent", SMALL, MEXISTS, Absent).batch_size(1000),
        Workload::new("BF.EXISTS, pipeline 64, present", LARGE, EXISTS, Present).show_in_chart(),
        Workload::new("BF.EXISTS, pipeline 64, absent", LARGE, EXISTS, Absent),
        Workload::new("BF.ADD, pipeline 64", LARGE, ADD, New(400_000)).show_in_chart(),
        Workload::new("BF.EXISTS, pipeline 16, present", LARGE, EXISTS, Present).concurrency(Concurrency::new(16, 16)).show_in_chart(),
        Workload::new("BF.EXISTS, pipeline 16, absent", LARGE, EXISTS, Absent).concurrency(Concurrency::new(16, 16)),
        Workload::new("BF.EXISTS, no pipeline, present", LARGE, EXISTS, Present).concurrency(UNPIPELINED).show_in_chart(),
        Workload::new("BF.EXISTS, no pipeline, absent", LARGE, EXISTS, Absent).concurrency(UNPIPELINED),
        Workload::new("BF.ADD, no pipeline", LARGE, ADD, New(60_000)).concurrency(UNPIPELINED).show_in_chart(),
        Workload::new("BF.MADD 1000, grown", GROWN, MADD, New(600_000)).batch_size(1000).show_in_chart(),
        Workload::new("BF.MEXISTS 1000, grown, absent", GROWN, MEXISTS, Absent).batch_size(1000),

        Workload::new("BF.INSERT 1000, large", LARGE, "BF.INSERT $key ITEMS $items", New(400_000)).batch_size(1000),
        Workload::new("BF.CARD, pipeline 64", EXISTING_KEYS, "BF.CARD $key", Present),
        Workload::new("BF.INFO, pipeline 64", EXISTING_KEYS, "BF.INFO $key", Unchecked).reply_line_count(11),
        Workload::new("BF.RESERVE, new keys", NEW_KEYS, "BF.RESERVE $key 0.01 100", New(KEY_COUNT)),
        Workload::new("BF.ADD, new keys", NEW_KEYS, ADD, New(KEY_COUNT)).show_in_chart(),
        Workload::new("EXISTS key, pipeline 64", EXISTING_KEYS, "EXISTS $key", Present),
        Workload::new("TYPE, pipeline 64", EXISTING_KEYS, "TYPE $key", Unchecked),
        Workload::new("DEL, pipeline 64", EXISTING_KEYS, "DEL $key", Consumed),
        Workload::new("EXPIRE, pipeline 64", EXISTING_KEYS, "EXPIRE $key 3600", Consumed),
        Workload::new("TTL, pipeline 64", EXISTING_KEYS, "TTL $key", Unchecked),
        Workload::new("EXPIRE again, pipeline 64", MARKERS, "EXPIRE $key 3600", Consumed),
        Workload::new("PERSIST, pipeline 64", MARKERS, "PERSIST $key", Consumed),
        Workload::new("MEMORY USAGE, pipeline 64", EXISTING_KEYS, "MEMORY USAGE $key", Present),
        Workload::new("GET, pipeline 64", MARKERS, "GET $key", Unchecked).reply_line_count(2),
        Workload::new("SET, pipeline 64", MARKERS, "SET $key 22", Consumed),
        Workload::new("SET with EX, new keys", NEW_KEYS, "SET $key 1 EX 3600", New(KEY_COUNT)),
        Workload::new("INCR, pipeline 64", MARKERS, "INCR $key", Consumed),
        Workload::new("PING, pipeline 64", SMALL, "PING", Unchecked),

        Workload::new("BF.MEXISTS 1000, RESP3, present", LARGE, MEXISTS, Present).batch_size(1000).resp3(),
        Workload::new("MULTI of 100 BF.EXISTS", LARGE, EXISTS, Present).transaction_size(100).show_in_chart(),
        Workload::new("MULTI of 100 BF.ADD", LARGE, ADD, New(300_000)).transaction_size(100),
    ]
}

#[rustfmt::skip]
fn list_script_workloads() -> Vec<Workload> {
    vec![
        Workload::new("EVALSHA, no pipeline", SMALL, EVALSHA, Present).script(PASS_THROUGH_SCRIPT).concurrency(UNPIPELINED),
        Workload::new("EVALSHA, pipeline 64", SMALL, EVALSHA, Present).script(PASS_THROUGH_SCRIPT),
        Workload::new("Script: one command, 100 items", SMALL, BATCH_EVALSHA, Present).script(BATCH_PASS_THROUGH_SCRIPT).batch_size(100).concurrency(Concurrency::new(16, 4)),
        Workload::new("Script: add, then EXPIRE", SCRIPTED, "EVALSHA $sha 1 $key $item 3600", New(200_000)).script(ADD_AND_EXPIRE_SCRIPT),
        Workload::new("Script: check a marker, then look up", SMALL, "EVALSHA $sha 2 $key rebuilding $item", Present).script(MARKER_SCRIPT),
        Workload::new("Script: a loop over 10 ARGV", SMALL, BATCH_EVALSHA, Present).script(LOOP_SCRIPT).batch_size(10).concurrency(Concurrency::new(16, 16)),
        Workload::new("Script: a loop over 1000 ARGV", SMALL, BATCH_EVALSHA, Present).script(LOOP_SCRIPT).batch_size(1000),
        Workload::new("Script: an error from redis.pcall", SMALL, EVALSHA, Present).script(CAUGHT_ERROR_SCRIPT),
        Workload::new("Script: cjson", SMALL, EVALSHA, Present).script(JSON_SCRIPT),
        Workload::new("Script: EVAL with the source", SMALL, EVAL, Present),
    ]
}

/// The other kinds of filter, and the inputs that nothing was tuned to.
#[rustfmt::skip]
fn list_variant_workloads() -> Vec<Workload> {
    vec![
        Workload::new("BF.MEXISTS 1000, CLASSIC, present", CLASSIC, MEXISTS, Present).batch_size(1000),
        Workload::new("BF.MEXISTS 1000, CLASSIC, absent", CLASSIC, MEXISTS, Absent).batch_size(1000),
        Workload::new("BF.MADD 1000, CLASSIC", CLASSIC, MADD, New(1_500_000)).batch_size(1000),

        Workload::new("BF.MEXISTS 1000, COUNTING, present", COUNTING, MEXISTS, Present).batch_size(1000).peer_template(MEXISTS),
        Workload::new("BF.MEXISTS 1000, COUNTING, absent", COUNTING, MEXISTS, Absent).batch_size(1000).peer_template(MEXISTS),
        Workload::new("BF.MADD 1000, COUNTING", COUNTING, MADD, New(600_000)).batch_size(1000).peer_template(MADD),
        Workload::new("BF.MDEL 1000, COUNTING", COUNTING, MDEL, Removed(600_000)).batch_size(1000).peer_template(MEXISTS),
        Workload::new("BF.MEXISTS 1000, DELETABLE, present", DELETABLE, MEXISTS, Present).batch_size(1000).peer_template(MEXISTS),
        Workload::new("BF.MEXISTS 1000, DELETABLE, absent", DELETABLE, MEXISTS, Absent).batch_size(1000).peer_template(MEXISTS),
        Workload::new("BF.MADD 1000, DELETABLE", DELETABLE, MADD, New(600_000)).batch_size(1000).peer_template(MADD),
        Workload::new("BF.MDEL 1000, DELETABLE", DELETABLE, MDEL, Removed(600_000)).batch_size(1000).peer_template(MEXISTS),
        Workload::new("BF.MEXISTS 1000, WINDOW, present", WINDOW, MEXISTS, Present).batch_size(1000).peer_template(MEXISTS),
        Workload::new("BF.MEXISTS 1000, WINDOW, absent", WINDOW, MEXISTS, Absent).batch_size(1000).peer_template(MEXISTS),
        Workload::new("BF.MADD 1000, WINDOW", WINDOW, MADD, New(600_000)).batch_size(1000).peer_template(MADD),
        Workload::new("BF.GUARD 1000, present", LARGE, GUARD, Present).batch_size(1000).peer_template(MEXISTS),
        Workload::new("BF.GUARD 1000, absent", LARGE, GUARD, Absent).batch_size(1000).peer_template(MEXISTS),
        Workload::new("BF.GUARD, pipeline 64, absent", LARGE, GUARD, Absent).peer_template(EXISTS),

        Workload::new("CF.MEXISTS 1000, large, present", CUCKOO, CF_MEXISTS, Present).batch_size(1000).show_in_chart(),
        Workload::new("CF.MEXISTS 1000, large, absent", CUCKOO, CF_MEXISTS, Absent).batch_size(1000),
        Workload::new("CF.INSERT 1000, large", CUCKOO, "CF.INSERT $key ITEMS $items", New(800_000)).batch_size(1000).show_in_chart(),
        Workload::new("CF.EXISTS, pipeline 64, present", CUCKOO, CF_EXISTS, Present),
        Workload::new("CF.EXISTS, pipeline 64, absent", CUCKOO, CF_EXISTS, Absent),
        Workload::new("CF.ADD, pipeline 64", CUCKOO, "CF.ADD $key $item", New(400_000)),
        Workload::new("CF.DEL, pipeline 64", CUCKOO, "CF.DEL $key $item", Removed(400_000)),
        // `CF.ADDNX` and `CF.INSERTNX` skip false positives, which `CF.DEL` could not delete, so they run after it.
        Workload::new("CF.ADDNX, pipeline 64", CUCKOO, "CF.ADDNX $key $item", New(400_000)),
        Workload::new("CF.INSERTNX 1000, large", CUCKOO, "CF.INSERTNX $key ITEMS $items", New(600_000)).batch_size(1000),
        Workload::new("CF.COUNT, pipeline 64", CUCKOO, "CF.COUNT $key $item", Present),
        Workload::new("CF.INFO, pipeline 64", CUCKOO, "CF.INFO $key", Unchecked).reply_line_count(17),
        Workload::new("CF.RESERVE, new keys", NEW_KEYS, "CF.RESERVE $key 100", New(KEY_COUNT)),

        Workload::new("Untuned: batches of 10", LARGE, MEXISTS, Present).batch_size(10),
        Workload::new("Untuned: batches of 10, pipeline 16", LARGE, MEXISTS, Present).batch_size(10).concurrency(Concurrency::new(16, 16)),
        Workload::new("Untuned: batches of 100", LARGE, MEXISTS, Present).batch_size(100),
        Workload::new("Untuned: batches of 10,000", LARGE, MEXISTS, Present).batch_size(10_000),
        Workload::new("Untuned: batches of 100,000", LARGE, MEXISTS, Present).batch_size(100_000),
        Workload::new("Untuned: 4-byte items", SHORT_ITEMS, MEXISTS, Present).batch_size(1000),
        Workload::new("Untuned: 2 KB items", LONG_ITEMS, MEXISTS, Present).batch_size(100),
        Workload::new("Untuned: rate 10%, present", RATE_1E_1, MEXISTS, Present).batch_size(1000),
        Workload::new("Untuned: rate 1e-6, present", RATE_1E_6, MEXISTS, Present).batch_size(1000),
        Workload::new("Untuned: rate 1e-6, absent", RATE_1E_6, MEXISTS, Absent).batch_size(1000),
        Workload::new("Untuned: rate 1e-9, present", RATE_1E_9, MEXISTS, Present).batch_size(1000),
        Workload::new("Untuned: rate 1e-9, BF.MADD", RATE_1E_9, MADD, New(200_000)).batch_size(1000),
        Workload::new("Untuned: pipeline 64, RESP3", LARGE, EXISTS, Present).resp3(),
        Workload::new("Untuned: pipeline 64, 160 connections", LARGE, EXISTS, Present).concurrency(Concurrency::new(160, 64)),
        Workload::new("Untuned: no pipeline, 500 connections", LARGE, EXISTS, Present).concurrency(Concurrency::new(500, 1)),
        Workload::new("Untuned: a script with a branch", SMALL, EVALSHA, Present).script(BRANCHING_SCRIPT),
        Workload::new("Untuned: new keys of 62 bytes", NEW_LONG_KEYS, ADD, New(KEY_COUNT)),
        Workload::new("Untuned: new keys, a million", MILLION_NEW_KEYS, ADD, New(1_000_000)),
        Workload::new("Untuned: new keys with options", NEW_KEYS, INSERT_WITH_OPTIONS, New(KEY_COUNT)),
        Workload::new("Untuned: new keys with alternating options", NEW_KEYS, ALTERNATING_RESERVES, New(KEY_COUNT)),
        Workload::new("Untuned: new keys with WINDOW", NEW_KEYS, "BF.INSERT $key WINDOW 3600 ITEMS $items", New(KEY_COUNT)).peer_template("BF.INSERT $key ITEMS $items"),
        Workload::new("Untuned: 100,000 filters at random", MANY_FILTERS, EXISTS, Present),
        Workload::new("Untuned: 1 million filters at random", MILLION_FILTERS, EXISTS, Present),
        Workload::new("Untuned: mixed keys and commands", MANY_FILTERS, MIXED, Unchecked).concurrency(Concurrency::new(16, 16)),
        Workload::new("Untuned: readers and writers on one filter", READ_WRITE, "BF.MEXISTS $key $items; BF.MADD $key $items", New(3_000_000)).batch_size(1000),
        Workload::new("Untuned: 10 GB filter", HUGE, MEXISTS, Present).batch_size(1000).peer_template(MEXISTS),
    ]
}
