//! Tests the growth loop with an owner that has a memory budget, as the server does.

use sepal_filter::internal::{
    EditWriter, GrowthError, GrowthTarget, InsertOptions, Layer, LayerHeader, RejectedItem,
    insert_with_growth,
};
use sepal_filter::{Error, Filter, Kind, Options};

const WINDOW: Kind = Kind::Window { seconds: 4 };

#[derive(Debug, PartialEq, thiserror::Error)]
enum OwnerError {
    #[error("the layer exceeds `max_layer_bytes`")]
    OverBudget,
    #[error(transparent)]
    Growth(#[from] GrowthError),
}

struct BudgetedFilter {
    filter: Filter,
    max_layer_bytes: u64,
}

impl BudgetedFilter {
    fn new(options: &Options) -> Self {
        let filter = Filter::allocate(&options.create_header(0).unwrap()).unwrap();
        Self { filter, max_layer_bytes: u64::MAX }
    }

    /// Inserts the integers below `item_count`.
    fn insert_items(&mut self, item_count: u64, now_ms: u64) -> Result<(), RejectedItem<OwnerError>> {
        let mut hashes = Vec::new();
        self.filter.hasher().hash_all((0..item_count).map(u64::to_le_bytes), &mut hashes);
        let mut results = vec![false; hashes.len()];
        insert_with_growth(self, &hashes, &mut results, InsertOptions { now_ms, if_absent: false })
    }
}

impl GrowthTarget for BudgetedFilter {
    type Error = OwnerError;

    fn with_filter<R>(
        &mut self,
        operation: impl FnOnce(&mut Filter, &mut EditWriter) -> R,
    ) -> Result<R, OwnerError> {
        Ok(operation(&mut self.filter, &mut EditWriter::disabled()))
    }

    fn drop_expired_layers(&mut self, _now_ms: u64) -> Result<(), OwnerError> {
        Ok(())
    }

    fn append_layer(&mut self, header: LayerHeader, _now_ms: u64) -> Result<(), OwnerError> {
        if header.shape.byte_count() > self.max_layer_bytes {
            return Err(OwnerError::OverBudget);
        }
        self.filter.push_layer(Layer::allocate(header.shape).unwrap(), &header);
        Ok(())
    }

    fn is_over_budget(error: &OwnerError) -> bool {
        *error == OwnerError::OverBudget
    }
}

#[test]
fn rejection_reports_the_index_of_the_first_item_that_does_not_fit() {
    let mut target = BudgetedFilter::new(&Options::new(100, 1e-9));
    target.max_layer_bytes = 0;
    assert_eq!(target.insert_items(1000, 0), Err(RejectedItem { index: 100, error: OwnerError::OverBudget }));
    assert_eq!(target.filter.len(), 100);
}

#[test]
fn window_opens_a_minimal_generation_if_the_regular_one_is_over_budget() {
    let mut target = BudgetedFilter::new(&Options::new(100, 0.01).kind(WINDOW));
    let first_shape = target.filter.layers()[0].shape();
    target.insert_items(10_000, 0).unwrap();
    target.max_layer_bytes = first_shape.byte_count();
    assert_eq!(target.insert_items(1, 1000), Ok(()));
    assert_eq!(target.filter.layers().last().unwrap().shape().capacity, first_shape.capacity);
}

#[test]
fn window_reuses_the_shape_of_an_expired_layer_if_its_traffic_needs_too_much_memory() {
    let mut target = BudgetedFilter::new(&Options::new(1000, 0.01).kind(WINDOW));
    target.insert_items(300, 0).unwrap();
    let expired_shape = target.filter.layers()[1].shape();
    target.insert_items(10_000, 4000).unwrap();
    target.max_layer_bytes = expired_shape.byte_count();
    assert_eq!(target.insert_items(1, 5000), Ok(()));
    assert_eq!(target.filter.layers().last().unwrap().shape().capacity, expired_shape.capacity);
}

#[test]
fn layer_limit_of_a_window_is_a_distinct_error() {
    let too_many_layers = GrowthError::Filter(Error::TooManyLayers);
    for (kind, expected) in [(WINDOW, GrowthError::WindowLayerLimit), (Kind::Plain, too_many_layers)] {
        let mut target = BudgetedFilter::new(&Options::new(4, 0.01).expansion(1).kind(kind));
        assert_eq!(target.insert_items(10_000, 0).unwrap_err().error, OwnerError::Growth(expected));
        assert_eq!(Error::from(expected), Error::TooManyLayers);
    }
}
