//! Window filters, mostly on a simulated clock.

use std::ops::Range;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use sepal::filter::{Filter, Kind, Options};

use crate::support::assertions::assert_error_rate_within;
use crate::support::environment::create_seeded_rng;
use crate::support::files::create_temp_dir;
use crate::support::items::generate_items;
use crate::support::server::Server;
use crate::support::wait::wait_until;

const WINDOW_SECONDS: u32 = 100;
const WINDOW_MS: u64 = WINDOW_SECONDS as u64 * 1000;
const CAPACITY: u64 = 10_000;
const NEVER_ADDED: Range<u64> = 1 << 50..(1 << 50) + 100_000;

/// A filter whose timestamps are milliseconds since its creation.
struct WindowFilter(Filter);

fn to_system_time(millis: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_millis((1 << 40) + millis)
}

impl WindowFilter {
    fn new(rate: f64, seed: u64) -> Self {
        let options = Options::new(CAPACITY, rate).kind(Kind::Window { seconds: WINDOW_SECONDS }).seed(seed);
        Self(Filter::new_at(&options, to_system_time(0)).unwrap())
    }

    fn add_items(&mut self, numbers: Range<u64>, now: u64) -> Vec<bool> {
        self.0.insert_many_at(numbers.map(u64::to_le_bytes), to_system_time(now)).unwrap()
    }

    fn count_positives(&self, numbers: Range<u64>, now: u64) -> usize {
        self.0
            .contains_many_at(numbers.map(u64::to_le_bytes), to_system_time(now))
            .iter()
            .filter(|&&found| found)
            .count()
    }

    /// Adds items at a constant rate. A tick is 1% of the window and adds 1% of `CAPACITY`.
    fn add_steady_stream(&mut self, ticks: Range<u64>) {
        for tick in ticks {
            self.add_items(tick * CAPACITY / 100..(tick + 1) * CAPACITY / 100, tick * WINDOW_MS / 100);
        }
    }

    #[track_caller]
    fn assert_error_rate(&self, now: u64, case: &str) {
        assert_error_rate_within(
            0.01,
            self.count_positives(NEVER_ADDED, now),
            NEVER_ADDED.end - NEVER_ADDED.start,
            case,
        );
    }
}

#[test]
fn an_item_is_retained_for_the_window_and_at_most_a_quarter_longer() {
    let mut rng = create_seeded_rng();
    let mut filter = WindowFilter::new(1e-9, rng.u64(..));
    let mut now = 0;
    let mut add_times = Vec::new();
    for _ in 0..500 {
        // Steps of an eighth of the window hit the exact boundaries of windows and generations.
        now += rng.choice([0, 1, WINDOW_MS / 8 - 1, WINDOW_MS / 8, WINDOW_MS / 8]).unwrap();
        filter.add_items(add_times.len() as u64..add_times.len() as u64 + 1, now);
        add_times.push(now);
        for (item, &time) in (0..).zip(&add_times).skip(add_times.len().saturating_sub(50)) {
            assert!(now > time + WINDOW_MS || filter.count_positives(item..item + 1, time + WINDOW_MS) == 1);
            assert_eq!(filter.count_positives(item..item + 1, now.max(time + WINDOW_MS + WINDOW_MS / 4)), 0);
        }
    }
}

#[test]
fn adding_an_item_again_renews_it() {
    let mut filter = WindowFilter::new(1e-9, 1);
    assert_eq!(filter.add_items(0..2, 0), [true, true]);
    assert_eq!(filter.add_items(0..1, WINDOW_MS), [false]);
    assert_eq!(
        (filter.count_positives(0..1, 2 * WINDOW_MS), filter.count_positives(1..2, 2 * WINDOW_MS)),
        (1, 0)
    );
    assert_eq!(filter.add_items(0..2, 2 * WINDOW_MS), [false, true]);
}

#[test]
fn a_steady_stream_keeps_memory_bounded_and_meets_the_error_rate() {
    let mut filter = WindowFilter::new(0.01, create_seeded_rng().u64(..));
    filter.add_steady_stream(0..200);
    let steady_bytes = filter.0.memory();
    for window in 2..12 {
        filter.add_steady_stream(window * 100..(window + 1) * 100);
        assert!(filter.0.memory() <= steady_bytes, "{} bytes after {steady_bytes}", filter.0.memory());
        assert_eq!(filter.0.layer_count(), 5);
    }
    let bits_per_item = steady_bytes as f64 * 8.0 / CAPACITY as f64;
    filter.assert_error_rate(12 * WINDOW_MS - 1, &format!("steady stream, {bits_per_item:.1} bits per item"));
}

#[test]
fn a_burst_grows_the_filter_within_its_error_rate_and_the_memory_is_released() {
    let mut filter = WindowFilter::new(0.01, create_seeded_rng().u64(..));
    filter.add_steady_stream(0..200);
    let steady_bytes = filter.0.memory();
    for quarter in 8..13 {
        let burst = quarter << 32..(quarter << 32) + quarter * CAPACITY;
        let now = quarter * WINDOW_MS / 4;
        filter.add_items(burst.clone(), now);
        assert_eq!(filter.count_positives(burst, now + WINDOW_MS) as u64, quarter * CAPACITY);
    }
    assert!(filter.0.memory() > 10 * steady_bytes);
    filter.assert_error_rate(3 * WINDOW_MS, "five bursts");
    filter.add_steady_stream(325..600);
    assert!(filter.0.memory() <= steady_bytes);
}

#[test]
fn after_a_long_idle_period_the_filter_is_empty_and_accepts_new_items() {
    let mut filter = WindowFilter::new(1e-9, 1);
    filter.add_steady_stream(0..100);
    let later = 1000 * WINDOW_MS + 1;
    assert_eq!(filter.count_positives(0..CAPACITY, later), 0);
    assert_eq!(filter.add_items(0..3, later), [true; 3]);
    assert_eq!((filter.count_positives(0..CAPACITY, later + WINDOW_MS), filter.0.layer_count()), (3, 1));
}

#[test]
fn a_backward_clock_step_expires_items_late_not_early() {
    let mut filter = WindowFilter::new(0.01, create_seeded_rng().u64(..));
    filter.add_items(0..100, 10 * WINDOW_MS);
    filter.add_steady_stream(1..1000);
    for now in [0, 5 * WINDOW_MS, 11 * WINDOW_MS] {
        assert_eq!(filter.count_positives(0..10 * CAPACITY, now) as u64, 10 * CAPACITY);
    }
    filter.assert_error_rate(10 * WINDOW_MS, "ten windows in one generation");
    assert_eq!(filter.count_positives(0..10 * CAPACITY, 12 * WINDOW_MS), 0);
}

#[test]
fn items_expire_on_schedule_across_a_restart() {
    let dir = create_temp_dir();
    let server = Server::start(dir.path(), &[]);
    server.connect().assert_reply("BF.INSERT short ERROR 1e-9 WINDOW 1 ITEMS a", "*1\r\n:1\r\n");
    server.connect().assert_reply("BF.INSERT long WINDOW 3600 ITEMS a", "*1\r\n:1\r\n");
    server.kill();

    let server = Server::start(dir.path(), &[]);
    let mut client = server.connect();
    wait_until("the item to expire", || client.call("BF.EXISTS short a").as_integer() == 0);
    assert_eq!(client.get_cardinality("short"), 0);
    client.assert_reply("BF.ADD short a", ":1\r\n");
    client.assert_reply("BF.INFO short FILTERS", "*1\r\n:1\r\n");
    client.assert_reply("BF.EXISTS long a", ":1\r\n");
}

#[test]
fn a_fully_expired_window_accepts_adds_at_maxmemory() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    client.assert_reply("BF.INSERT w CAPACITY 10000 ERROR 1e-9 WINDOW 1 ITEMS a", "*1\r\n:1\r\n");
    let used_bytes = client.get_info_number("used_memory");
    client.assert_ok(&format!("CONFIG SET maxmemory {}", used_bytes + 1000));
    wait_until("the item to expire", || client.call("BF.EXISTS w a").as_integer() == 0);
    client.assert_reply("BF.ADD w b", ":1\r\n");
    assert!(client.get_info_number("used_memory") <= used_bytes + 1000);
}

#[test]
fn after_a_burst_a_server_at_maxmemory_opens_a_generation_of_the_default_size() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    client.assert_ok("BF.RESERVE w 1e-9 100 WINDOW 4");
    client.add_items("w", &generate_items("", 0..20_000));
    let used_bytes = client.get_info_number("used_memory");
    let layers = client.call("BF.INFO w FILTERS");
    client.assert_ok(&format!("CONFIG SET maxmemory {}", used_bytes + 20_000));
    wait_until("the next generation", || {
        assert!(!client.call("BF.ADD w later").has_error());
        client.call("BF.INFO w FILTERS") != layers
    });
}

#[test]
fn items_from_a_slow_iterator_are_retained_from_their_arrival_time() {
    let mut filter = Filter::new(&Options::new(100, 1e-9).kind(Kind::Window { seconds: 1 })).unwrap();
    let mut arrival_time = UNIX_EPOCH;
    let slow_items = std::iter::once_with(|| {
        std::thread::sleep(Duration::from_millis(400));
        arrival_time = SystemTime::now();
        "a"
    });
    filter.insert_many(slow_items).unwrap();
    assert_eq!(filter.contains_many_at(["a"], arrival_time + Duration::from_millis(990)), [true]);
}
