//! Compares forecasts with real filters.

use std::time::{Duration, UNIX_EPOCH};

use sepal_filter::{Filter, Kind, Options};

const WINDOW: Kind = Kind::Window { seconds: 400 };
const KINDS: [Kind; 6] = [Kind::Plain, Kind::Classic, Kind::Counting, Kind::Deletable, WINDOW, Kind::Cuckoo];

#[test]
fn forecasts_match_real_filters_before_and_after_growth() {
    const LOOKUP_COUNT: u64 = 400_000;
    for (kind, item_count) in KINDS.into_iter().flat_map(|kind| [(kind, 20_000), (kind, 100_000)]) {
        let options = Options::new(20_000, 0.01).kind(kind);
        let mut now = UNIX_EPOCH;
        let mut filter = Filter::new_at(&options, now).unwrap();
        for quarter in 0..if kind == WINDOW { 12 } else { 4 } {
            now = UNIX_EPOCH + Duration::from_secs(100 * quarter);
            let items = (0..item_count / 4).map(|item: u64| (quarter << 32 | item).to_le_bytes());
            filter.insert_many_at(items, now).unwrap();
        }
        let forecast = options.forecast(item_count).unwrap();
        let size_ratio = forecast.bytes as f64 / filter.to_header().byte_count() as f64;
        // A quotient layer's blocks have random loads, so some are a page smaller or larger than the forecast's.
        let tolerance = if filter.has_quotient_layer() { 0.04 } else { 0.01 };
        assert!(
            (1.0 - tolerance..1.0 + tolerance).contains(&size_ratio),
            "{kind:?} with {item_count}: {size_ratio}"
        );
        assert_eq!(forecast.layers, filter.layer_count(), "{kind:?} with {item_count}");
        let results = filter.contains_many_at((0..LOOKUP_COUNT).map(|item| (!item).to_le_bytes()), now);
        let measured_rate =
            results.iter().filter(|&&is_present| is_present).count() as f64 / LOOKUP_COUNT as f64;
        assert!(
            (0.85..1.15).contains(&(forecast.error_rate / measured_rate)),
            "{kind:?}: {measured_rate}, {forecast:?}"
        );
    }
}

#[test]
fn solved_options_use_most_of_the_memory_limit_without_exceeding_it() {
    const MAX_BYTES: u64 = 40 << 20;
    for kind in KINDS {
        let options = Options::new(10_000_000, 0.001).kind(kind);
        for solved in [options.with_most_capacity(MAX_BYTES), options.with_lowest_error_rate(MAX_BYTES)] {
            let bytes = solved.and_then(|solved| solved.forecast(solved.capacity()).ok()).unwrap().bytes;
            assert!((MAX_BYTES * 9 / 10..=MAX_BYTES).contains(&bytes), "{solved:?} uses {bytes} bytes");
        }
        assert_eq!((options.with_most_capacity(10), options.with_lowest_error_rate(1000)), (None, None));
    }
}
