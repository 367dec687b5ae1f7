//! The rows of the benchmark.

use crate::support::dataset::{Dataset, KeyDistribution};
use crate::support::request::Request;

const BATCH_SIZE: usize = 1000;
const PIPELINE_DEPTH: usize = 64;

const LARGE: Filters = Filters { key_count: 1, capacity: 100_000_000 };
const SMALL: Filters = Filters { key_count: 1, capacity: 100_000 };
const HUNDRED: Filters = Filters { key_count: 100, capacity: 1_000_000 };
const MANY: Filters = Filters { key_count: 100_000, capacity: 1000 };

const LOOKUP: &str = "BF.EXISTS $key $item";
const ADD: &str = "BF.ADD $key $item";
const BATCH_LOOKUP: &str = "BF.MEXISTS $key $items";
const BATCH_ADD: &str = "BF.MADD $key $items";
const SCRIPT: &str =
    "EVAL return(redis.call('BF.ADD',KEYS[1],ARGV[1])+redis.call('BF.CARD',KEYS[1])) 1 $key $item";

pub(crate) const WORKLOADS: &[Workload] = &[
    Workload::new("BF.EXISTS, one large filter", LARGE, &[LOOKUP], 8_000_000),
    Workload::new(
        "BF.EXISTS and BF.CARD in turn, one small filter",
        SMALL,
        &[LOOKUP, "BF.CARD $key"],
        3_000_000,
    ),
    Workload::new("BF.MEXISTS 1000, one large filter", LARGE, &[BATCH_LOOKUP], 20_000_000),
    Workload::new("BF.EXISTS, 100 filters", HUNDRED, &[LOOKUP], 2_000_000),
    Workload::new("BF.EXISTS, 100,000 filters", MANY, &[LOOKUP], 2_000_000),
    Workload::new("BF.ADD, 100 filters", HUNDRED, &[ADD], 1_000_000),
    Workload::new("BF.ADD, 100,000 filters", MANY, &[ADD], 1_000_000),
    Workload::new("BF.MADD 1000, 100 filters", HUNDRED, &[BATCH_ADD], 8_000_000),
    Workload::new("BF.ADD, one large filter", LARGE, &[ADD], 4_000_000),
    Workload::new("BF.MADD 1000, one large filter", LARGE, &[BATCH_ADD], 8_000_000),
    Workload::new("A script of two commands, 100,000 filters", MANY, &[SCRIPT], 200_000),
];

/// Reserved filters with an error rate of 1%.
#[derive(Clone, Copy)]
pub(crate) struct Filters {
    pub(crate) key_count: u64,
    pub(crate) capacity: u64,
}

pub(crate) struct Workload {
    pub(crate) name: &'static str,
    pub(crate) filters: Filters,
    /// The commands that each connection sends in turn.
    templates: &'static [&'static str],
    /// The number of items that each thread serves in one measurement.
    pub(crate) item_count: u64,
}

impl Filters {
    /// Returns the command that reserves the filter with the next number.
    pub(crate) fn create_reserve_request(self) -> Request {
        let dataset = Dataset::new("threads", KeyDistribution::PerItem);
        Request::new(dataset, &format!("BF.RESERVE $key 0.01 {}", self.capacity), 1)
    }

    /// Returns a command that fails only while the server is loading its data.
    pub(crate) fn create_probe_request(self) -> Request {
        Request::new(self.get_dataset(), LOOKUP, 1)
    }

    /// Returns a batch of adds to one of the filters.
    pub(crate) fn create_fill_request(self) -> Request {
        Request::new(self.get_dataset(), BATCH_ADD, BATCH_SIZE.min(self.capacity as usize / 100))
    }

    fn get_dataset(self) -> Dataset {
        Dataset::new("threads", KeyDistribution::Random { key_count: self.key_count })
    }
}

impl Workload {
    const fn new(
        name: &'static str,
        filters: Filters,
        templates: &'static [&'static str],
        item_count: u64,
    ) -> Self {
        Self { name, filters, templates, item_count }
    }

    /// Returns what a connection sends before it waits for replies: one batch, or a pipeline of single items.
    pub(crate) fn create_pipeline(&self) -> Request {
        let encode = |template: &&str| Request::new(self.filters.get_dataset(), template, BATCH_SIZE);
        let requests =
            self.templates[1..].iter().map(encode).fold(encode(&self.templates[0]), Request::concat);
        requests.repeat(PIPELINE_DEPTH.div_ceil(requests.item_count() as usize))
    }
}
