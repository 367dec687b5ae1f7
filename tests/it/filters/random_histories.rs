//! Random operation histories, checked against an exact model: no kind ever returns a false negative.
//!
//! Error rates are high and filters start small, so that items share cells and match in several layers.

use std::time::{Duration, UNIX_EPOCH};

use fastrand::Rng;
use sepal::filter::{Filter, Kind, Options, Removal};

use crate::support::environment::create_seeded_rng;
use crate::support::files::create_temp_dir;
use crate::support::filters::{ALL_KINDS, FilterKey};
use crate::support::items::generate_items;
use crate::support::server::Server;

const WINDOW_MS: u64 = 60_000;

/// Every add that has not been removed, with its timestamp in milliseconds.
#[derive(Default)]
struct Multiset(Vec<(String, u64)>);

impl Multiset {
    /// A few items recur often enough to saturate their counters.
    fn add_items(&mut self, rng: &mut Rng, now: u64) -> Vec<String> {
        let item_count = if rng.bool() { 1 } else { rng.usize(2..80) };
        let generate_item = |_| if rng.u8(..5) == 0 { rng.u32(..12) } else { rng.u32(..20_000) }.to_string();
        let batch: Vec<_> = (0..item_count).map(generate_item).collect();
        self.0.extend(batch.iter().map(|item| (item.clone(), now)));
        batch
    }

    fn remove_random_items(&mut self, rng: &mut Rng) -> Vec<String> {
        let item_count = if rng.bool() { 1 } else { rng.usize(2..120) }.min(self.0.len());
        (0..item_count).map(|_| self.0.swap_remove(rng.usize(..self.0.len())).0).collect()
    }

    fn list_members(&self) -> Vec<String> {
        self.0.iter().map(|(item, _)| item.clone()).collect()
    }
}

fn run_random_history(options: Options, rng: &mut Rng) {
    let to_system_time = |millis| UNIX_EPOCH + Duration::from_millis(millis);
    let mut now = 1 << 40;
    let mut model = Multiset::default();
    let mut filter = Filter::new_at(&options, to_system_time(now)).unwrap();
    for step in 0..150 {
        match rng.u8(..20) {
            0 => now -= rng.u64(..WINDOW_MS),
            1 if rng.u8(..8) == 0 => now += 3 * WINDOW_MS,
            1..5 => now += rng.u64(..WINDOW_MS / 3),
            5..11 if filter.kind().removes() => {
                let removals = filter.remove_many(model.remove_random_items(rng)).unwrap();
                assert!(!removals.contains(&Removal::Absent), "step {step} of {options:?}");
                assert!(filter.kind() != Kind::Cuckoo || !removals.contains(&Removal::Kept));
            }
            _ => drop(filter.insert_many_at(model.add_items(rng, now), to_system_time(now)).unwrap()),
        }
        if matches!(filter.kind(), Kind::Window { .. }) {
            model.0.retain(|&(_, added_at)| now <= added_at + WINDOW_MS);
        }
        let found = filter.contains_many_at(model.0.iter().map(|(item, _)| item), to_system_time(now));
        assert!(!found.contains(&false), "step {step} of {options:?}");
    }
}

#[test]
fn no_history_of_adds_removals_growth_and_clock_changes_loses_an_item() {
    let mut rng = create_seeded_rng();
    let window = Kind::Window { seconds: (WINDOW_MS / 1000) as u32 };
    for kind in ALL_KINDS.into_iter().chain([window, Kind::ClassicCuckoo]) {
        for _ in 0..15 {
            let options = Options::new(rng.u64(40..200), rng.choice([0.25, 0.05, 0.01, 1e-7]).unwrap());
            // A generation has too few layers to grow far with an expansion of 1.
            let expansion = rng.u16(1..5) + u16::from(matches!(kind, Kind::Window { .. }));
            run_random_history(options.kind(kind).seed(rng.u64(..)).expansion(expansion), &mut rng);
        }
    }
}

#[test]
fn restarts_during_a_random_history_change_no_result() {
    let mut rng = create_seeded_rng();
    let dir = create_temp_dir();
    let mut server = Server::start(dir.path(), &[]);
    let reserve_filter = |kind: Kind| FilterKey::reserve(&mut server.connect(), kind.name(), kind, 0.1, 20);
    let mut filters = ALL_KINDS.map(reserve_filter).map(|key| (key, Multiset::default()));
    let probes = generate_items("", 0..2000);
    for _ in 0..12 {
        let mut client = server.connect();
        for _ in 0..60 {
            let (key, model) = &mut filters[rng.usize(..ALL_KINDS.len())];
            match rng.u8(..30) {
                0 => client.assert_ok("SAVE"),
                1..4 if key.kind == Kind::Cuckoo => client.assert_ok(&key.format_command("COMPACT")),
                1..14 if key.kind.removes() => {
                    assert!(
                        !key.remove_items(&mut client, &model.remove_random_items(&mut rng)).contains(&0),
                        "{key:?}"
                    );
                }
                _ => key.add_items(&mut client, &model.add_items(&mut rng, 0)),
            }
        }
        let query_filters = |server: &Server| {
            let mut client = server.connect();
            filters.each_ref().map(|(key, model)| {
                key.assert_contains_all(&mut client, &model.list_members());
                (key.find_positives(&mut client, &probes), key.get_stat(&mut client, "items"))
            })
        };
        let expected_results = query_filters(&server);
        drop(client);
        if rng.bool() {
            server.kill();
        } else {
            server.stop();
        }
        server = Server::start(dir.path(), &[]);
        assert_eq!(query_filters(&server), expected_results);
    }
}
