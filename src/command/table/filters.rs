//! The `BF.*` and `CF.*` commands.

use sepal_filter::internal::Family::{Bloom, Cuckoo};

use super::shorthand::{ADD, COALESCIBLE, NO_FLAGS, NO_MULTI, ONE_KEY, TWO_KEYS, WRITE};
use crate::command::definition::{CommandDefinition, define, define_deferrable};
use crate::command::handlers::{
    bloom, cuckoo, dump, grow, inspect, load_sync, lookup, mirror, rebuild, set_operations, sync,
};
use crate::command::hints::{KeyAccess, Tip};
use crate::command::spec::KeySpec;
use crate::filter::Operation::{Difference, Intersection, Union};

#[rustfmt::skip]
pub(super) fn define_bloom_commands() -> Vec<CommandDefinition> {
    vec![
        define_deferrable("bf.reserve", -4, ADD, ONE_KEY, bloom::handle_bf_reserve)
            .doc("key error_rate capacity [EXPANSION factor] [NONSCALING] [EX seconds] [SEED bytes] [PLAIN|CLASSIC|COUNTING|DELETABLE] [WINDOW seconds]", "Creates a filter"),
        define_deferrable("bf.add", 3, ADD | COALESCIBLE, ONE_KEY, bloom::handle_bf_add)
            .doc("key item", "Adds an item"),
        define_deferrable("bf.madd", -3, ADD, ONE_KEY, bloom::handle_bf_madd).doc("key item...", "Adds items"),
        define_deferrable("bf.insert", -2, ADD, ONE_KEY, bloom::handle_bf_insert).doc(
            "key [CAPACITY items] [ERROR rate] [EXPANSION factor] [NOCREATE] [NONSCALING] [EX seconds] [SEED bytes] [PLAIN|CLASSIC|COUNTING|DELETABLE] [WINDOW seconds] [ITEMS item...]",
            "Adds items, creating the filter with these options if it is missing",
        ),
        define("bf.exists", 3, COALESCIBLE, ONE_KEY, |cx, args| lookup::handle_item_exists(cx, args, Bloom))
            .doc("key item", "Checks whether an item may have been added"),
        define("bf.mexists", -3, NO_FLAGS, ONE_KEY, |cx, args| lookup::handle_item_mexists(cx, args, Bloom))
            .doc("key item...", "Checks whether each item may have been added"),
        define_deferrable("bf.guard", -3, COALESCIBLE, ONE_KEY, lookup::handle_bf_guard)
            .doc("key item...", "Returns 0 for each item that is certainly absent, 1 if it may be present, and -1 if the filter is not sealed"),
        define("bf.seal", 2, WRITE, ONE_KEY, rebuild::handle_bf_seal).doc("key", "Declares that a filter holds everything"),
        define("bf.unseal", -2, WRITE, ONE_KEY, rebuild::handle_bf_unseal)
            .doc("key [POSSIBLE-LOSS]", "Makes BF.GUARD answer -1 until the filter is sealed or rebuilt"),
        define_deferrable("bf.rebuild", -3, WRITE, ONE_KEY, rebuild::handle_bf_rebuild)
            .doc("key BEGIN|ADD|COMMIT|ABORT [token] [item_or_option...]", "Replaces a live filter without losing an add"),
        define("bf.del", 3, WRITE | COALESCIBLE, ONE_KEY, bloom::handle_bf_del).doc("key item", "Removes one occurrence of an item"),
        define("bf.mdel", -3, WRITE, ONE_KEY, bloom::handle_bf_mdel).doc("key item...", "Removes one occurrence of each item"),
        define("bf.count", 3, COALESCIBLE, ONE_KEY, |cx, args| lookup::handle_item_count(cx, args, Bloom))
            .doc("key item", "Returns an upper bound on an item's adds"),
        define_deferrable("bf.unionstore", -3, WRITE, KeySpec::All, |cx, args| set_operations::handle_bf_store(cx, args, Union))
            .doc("destination key...", "Stores a filter with the items of any source")
            .key_access(&[KeyAccess::Overwrite, KeyAccess::Read]),
        define_deferrable("bf.interstore", -3, WRITE, KeySpec::All, |cx, args| set_operations::handle_bf_store(cx, args, Intersection))
            .doc("destination key...", "Stores a filter with the items of all sources")
            .key_access(&[KeyAccess::Overwrite, KeyAccess::Read]),
        define_deferrable("bf.diffstore", 4, WRITE, KeySpec::Range(1, 3), |cx, args| set_operations::handle_bf_store(cx, args, Difference))
            .doc("destination key subtrahend", "Stores one counting filter less another")
            .key_access(&[KeyAccess::Overwrite, KeyAccess::Read]),
        define_deferrable("bf.compare", 3, NO_FLAGS, TWO_KEYS, set_operations::handle_bf_compare)
            .doc("key other", "Estimates how two filters overlap"),
        define("bf.grow", -3, WRITE, ONE_KEY, grow::handle_bf_grow)
            .doc("key error_rate [EXPANSION factor]", "Lets a NONSCALING filter grow, within a new error rate"),
        define_deferrable("bf.reset", 2, WRITE, ONE_KEY, bloom::handle_bf_reset).doc("key", "Empties a filter and keeps its options"),
        define("bf.card", 2, NO_FLAGS, ONE_KEY, inspect::handle_bf_card).doc("key", "Counts the items that were new when added"),
        define("bf.info", -2, NO_FLAGS, ONE_KEY, inspect::handle_bf_info).doc("key [CAPACITY|SIZE|FILTERS|ITEMS|EXPANSION]", "Describes a filter")
            .tips(&[Tip::DontCache]),
        define("bf.debug", 2, NO_FLAGS, ONE_KEY, inspect::handle_bf_debug).doc("key", "Describes each layer of a filter")
            .tips(&[Tip::DontCache]),
        define("bf.stats", 2, NO_FLAGS, ONE_KEY, inspect::handle_bf_stats).doc("key", "Returns a filter's fill, error rates and lookup counts")
            .tips(&[Tip::DontCache]),
        define("bf.scandump", 3, NO_FLAGS, ONE_KEY, |cx, args| dump::handle_scandump(cx, args, Bloom))
            .doc("key cursor", "Returns the next chunk of a filter's dump").tips(&[Tip::DontCache]),
        define("bf.sync", 3, NO_MULTI, ONE_KEY, sync::handle_bf_sync).doc("key BEGIN|NEXT", "Streams a filter that is being written")
            .tips(&[Tip::DontCache]),
        define("bf.mirror", -5, NO_MULTI, ONE_KEY, mirror::handle_bf_mirror)
            .doc("key version LEASED|UNLEASED mirror-id [stream-id sequence]", "Turns the connection into the stream of a mirror")
            .tips(&[Tip::DontCache]),
        define("bf.loadsync", -3, WRITE, ONE_KEY, load_sync::handle_bf_loadsync)
            .doc("key APPLY|END [records] [RESTORED]", "Builds a filter from the records of a stream"),
        define_deferrable("bf.loadchunk", 4, WRITE, ONE_KEY, |cx, args| dump::handle_loadchunk(cx, args, Bloom))
            .doc("key cursor data", "Loads the next chunk of a dump"),
    ]
}

const CUCKOO_INSERT_SYNTAX: &str = "key [CAPACITY items] [BUCKETSIZE size] [MAXITERATIONS count] [EXPANSION factor] [ERROR rate] [EX seconds] \
     [SEED bytes] [PLAIN|CLASSIC] [NOCREATE] ITEMS item...";

#[rustfmt::skip]
pub(super) fn define_cuckoo_commands() -> Vec<CommandDefinition> {
    vec![
        define_deferrable("cf.reserve", -3, ADD, ONE_KEY, cuckoo::handle_cf_reserve).doc(
            "key capacity [BUCKETSIZE size] [MAXITERATIONS count] [EXPANSION factor] [ERROR rate] [EX seconds] [SEED bytes] [PLAIN|CLASSIC]",
            "Creates a cuckoo filter",
        ),
        define_deferrable("cf.add", 3, ADD | COALESCIBLE, ONE_KEY, |cx, args| cuckoo::handle_cf_add(cx, args, false))
            .doc("key item", "Adds an item"),
        define_deferrable("cf.addnx", 3, ADD | COALESCIBLE, ONE_KEY, |cx, args| cuckoo::handle_cf_add(cx, args, true))
            .doc("key item", "Adds an item unless it looks present"),
        define_deferrable("cf.insert", -4, ADD, ONE_KEY, |cx, args| cuckoo::handle_cf_insert(cx, args, false)).doc(CUCKOO_INSERT_SYNTAX, "Adds items"),
        define_deferrable("cf.insertnx", -4, ADD, ONE_KEY, |cx, args| cuckoo::handle_cf_insert(cx, args, true)).doc(CUCKOO_INSERT_SYNTAX, "Adds the items that do not look present"),
        define("cf.exists", 3, COALESCIBLE, ONE_KEY, |cx, args| lookup::handle_item_exists(cx, args, Cuckoo))
            .doc("key item", "Checks whether an item may be present"),
        define("cf.mexists", -3, NO_FLAGS, ONE_KEY, |cx, args| lookup::handle_item_mexists(cx, args, Cuckoo))
            .doc("key item...", "Checks whether each item may be present"),
        define("cf.count", 3, COALESCIBLE, ONE_KEY, |cx, args| lookup::handle_item_count(cx, args, Cuckoo))
            .doc("key item", "Returns an upper bound on an item's adds"),
        define("cf.del", 3, WRITE | COALESCIBLE, ONE_KEY, cuckoo::handle_cf_del).doc("key item", "Removes one occurrence of an item"),
        define("cf.compact", 2, WRITE, ONE_KEY, cuckoo::handle_cf_compact).doc("key", "Frees the newest tables if they are empty, or can be emptied in a classic filter"),
        define("cf.info", 2, NO_FLAGS, ONE_KEY, inspect::handle_cf_info).doc("key", "Describes a cuckoo filter")
            .tips(&[Tip::DontCache]),
        define("cf.debug", 2, NO_FLAGS, ONE_KEY, inspect::handle_cf_debug).doc("key", "Describes a cuckoo filter in one line")
            .tips(&[Tip::DontCache]),
        define("cf.scandump", 3, NO_FLAGS, ONE_KEY, |cx, args| dump::handle_scandump(cx, args, Cuckoo))
            .doc("key cursor", "Returns the next chunk of a filter's dump").tips(&[Tip::DontCache]),
        define_deferrable("cf.loadchunk", 4, WRITE, ONE_KEY, |cx, args| dump::handle_loadchunk(cx, args, Cuckoo))
            .doc("key cursor data", "Loads the next chunk of a dump"),
    ]
}
