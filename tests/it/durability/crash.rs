//! Kills the server at random times and compares the recovered state with a model.
//!
//! Each worker owns a few keys and has at most one write in flight, so its filters and marker keys must be in one of a few
//! known states. All workers also add to one shared filter. To cover a new kind of write, add a variant to
//! [`Write`] and an arm to each of its methods. `CRASH_ROUNDS` sets the number of kills.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use fastrand::Rng;
use sepal::filter::Kind;

use crate::support::client::Client;
use crate::support::crash_model::{
    COMBINED_CAPACITY, FilterModel, Model, Write, format_marker_key, generate_random_items,
};
use crate::support::dumps::{encode_load_request, try_dump_filter};
use crate::support::environment::{create_seeded_rng, read_env_number};
use crate::support::files::create_temp_dir;
use crate::support::filters::FilterKey;
use crate::support::items::generate_items;
use crate::support::server::Server;
use crate::support::wait::wait_until;

const WORKER_COUNT: usize = 4;
const KEYS_PER_WORKER: usize = 5;
const MAX_STEPS_PER_ROUND: usize = 1000;
/// The shared filter has the default capacity, so this is enough for the blocks of its quotient layer to split.
const MAX_SHARED_ITEMS: usize = 20_000;

/// One worker's adds to the shared filter, in which false positives do occur.
#[derive(Default)]
struct SharedAdds {
    acknowledged: Vec<String>,
    /// The number of items that were reported as new since the last restart.
    new_count: usize,
    in_flight_count: usize,
}

struct Worker {
    rng: Rng,
    keys: Vec<String>,
    model: Model,
    in_flight: Option<Write>,
    shared: SharedAdds,
}

impl Worker {
    fn new(index: usize, rng: Rng) -> Self {
        let keys = generate_items(&format!("worker-{index}:"), 0..KEYS_PER_WORKER);
        Self { rng, keys, model: Model::default(), in_flight: None, shared: SharedAdds::default() }
    }

    /// Returns `None` once the server has been killed.
    fn run_step(&mut self, client: &mut Client) -> Option<()> {
        let write = match self.rng.usize(..100) {
            0 => return client.try_call("BGSAVE").map(drop),
            1..20 => return self.add_to_shared(client),
            20..23 => return self.rebuild_filter(client),
            23..25 => return self.dump_and_load(client),
            25..40 => Write::generate_group(&mut self.rng, &self.keys, &self.model),
            _ => Write::generate(&mut self.rng, &self.keys, &self.model),
        };
        self.execute_write(client, write)
    }

    fn execute_write(&mut self, client: &mut Client, write: Write) -> Option<()> {
        for command in self.in_flight.insert(write).to_commands() {
            let reply = client.try_call(&command)?;
            assert!(!reply.has_error(), "{command}: {reply:?}");
        }
        self.in_flight.take()?.apply(&mut self.model);
        Some(())
    }

    /// Until the commit, only the add to the live filter is visible.
    fn rebuild_filter(&mut self, client: &mut Client) -> Option<()> {
        let Some(key) = self.choose_filter() else { return Some(()) };
        let name = &key.name;
        let capacity = self.rng.usize(20..200);
        let token = client.try_call(&format!("BF.REBUILD {name} BEGIN CAPACITY {capacity}"))?.to_text();
        let loaded_items = generate_random_items(&mut self.rng);
        let live_items = generate_random_items(&mut self.rng);
        assert!(
            !client
                .try_call(&format!("BF.REBUILD {name} ADD {token} {}", loaded_items.join(" ")))?
                .has_error()
        );
        self.execute_write(client, Write::Add { key: key.clone(), items: live_items.clone() })?;
        self.execute_write(
            client,
            Write::Commit { key, token, items: [loaded_items, live_items].concat(), capacity },
        )
    }

    /// Copies a filter to an unused key.
    fn dump_and_load(&mut self, client: &mut Client) -> Option<()> {
        let Some(from) = self.choose_filter() else { return Some(()) };
        let Some(free_key) = self.keys.iter().find(|&key| !self.model.filters.contains_key(key)) else {
            return Some(());
        };
        let to = FilterKey::new(free_key, from.kind);
        let chunks = try_dump_filter(client, &from)?;
        self.in_flight = Some(Write::Load { from: from.name, to: to.name.clone() });
        for chunk in &chunks {
            assert_eq!(client.try_call_encoded(&encode_load_request(&to, chunk))?.to_text(), "OK");
        }
        self.in_flight.take()?.apply(&mut self.model);
        Some(())
    }

    fn choose_filter(&mut self) -> Option<FilterKey> {
        self.rng.choice(&self.model.filters).map(|(name, filter)| FilterKey::new(name, filter.kind))
    }

    fn add_to_shared(&mut self, client: &mut Client) -> Option<()> {
        let batch = generate_items(&format!("{}-", self.rng.u64(..)), 0..self.rng.usize(1..20));
        self.shared.in_flight_count = batch.len();
        self.shared.new_count +=
            client.try_call(&format!("BF.MADD shared {}", batch.join(" ")))?.count_ones();
        self.shared.in_flight_count = 0;
        self.shared.acknowledged.extend(batch);
        Some(())
    }

    /// Finds the permitted state that matches the server, and makes it the worker's model.
    fn verify_recovery(&mut self, client: &mut Client) {
        let in_flight = self.in_flight.take();
        if let Some(Write::Load { to, .. }) = &in_flight
            && ["BF", "CF"].iter().any(|family| is_partially_loaded(client, family, to))
        {
            client.assert_reply(&format!("DEL {to}"), ":1\r\n");
        }
        let outcomes =
            in_flight.as_ref().map_or(vec![self.model.clone()], |write| write.list_outcomes(&self.model));
        let mut differences = Vec::new();
        for model in outcomes {
            let Some(actual) = self.keys.iter().find_map(|key| {
                find_filter_difference(client, key, model.filters.get(key))
                    .or_else(|| find_marker_difference(client, &format_marker_key(key), &model))
            }) else {
                self.model = model;
                return;
            };
            differences.push(actual);
        }
        panic!("with {in_flight:?} in flight, no permitted state matches: {differences:#?}");
    }
}

fn is_partially_loaded(client: &mut Client, family: &str, key: &str) -> bool {
    let reply = client.call(&format!("{family}.EXISTS {key} a"));
    reply.has_error() && reply.to_error().contains("still being loaded")
}

fn find_marker_difference(client: &mut Client, key: &str, model: &Model) -> Option<String> {
    client.send(format!("GET {key}\r\n").as_bytes());
    let actual = client.receive_raw().lines().nth(1).map(|value| value.parse::<u64>().unwrap());
    let expected = model.markers.get(key).copied();
    (actual != expected).then(|| format!("{key} has the value {actual:?}, not {expected:?}"))
}

fn find_filter_difference(client: &mut Client, name: &str, filter: Option<&FilterModel>) -> Option<String> {
    client.send(format!("PEXPIRETIME {name}\r\n").as_bytes());
    let expiry = filter.map_or(-2, |filter| filter.expires_at.map_or(-1, u64::cast_signed));
    let actual = client.receive_raw();
    if actual != format!(":{expiry}\r\n") {
        return Some(format!("{name} has the expiry {actual:?}, not {expiry}"));
    }
    let filter = filter?;
    let stats = client.call(&format!("BF.STATS {name}"));
    let item_count = stats.get_field("items").as_integer();
    let actual = (
        stats.get_field("kind").to_text(),
        stats.get_field("sealed").as_integer() == 1,
        filter.item_count.and(Some(item_count)),
    );
    let expected = (filter.kind.name().to_owned(), filter.is_sealed, filter.item_count);
    if actual != expected {
        return Some(format!("{name} has the kind, seal and count {actual:?}, not {expected:?}"));
    }
    if filter.is_combinable() && stats.get_field("capacity").as_integer() != COMBINED_CAPACITY {
        return Some(format!("{name} does not have the capacity {COMBINED_CAPACITY}"));
    }
    let missing_count = filter.members.len()
        - FilterKey::new(name, filter.kind).find_positives(client, &filter.members).len();
    (missing_count > 0).then(|| format!("{name} lacks {missing_count} items"))
}

/// Takes the shared filter's item count at the previous restart, and returns the count for the next round.
fn verify_shared_filter(client: &mut Client, workers: &mut [Worker], previous_count: usize) -> usize {
    let mut min_count = previous_count;
    let mut in_flight_count = 0;
    for Worker { shared, .. } in &mut *workers {
        client.assert_contains_all("shared", &shared.acknowledged);
        min_count += std::mem::take(&mut shared.new_count);
        in_flight_count += std::mem::take(&mut shared.in_flight_count);
    }
    let item_count = client.get_cardinality("shared");
    assert!(
        (min_count..=min_count + in_flight_count).contains(&item_count),
        "{item_count} items, not {min_count} + {in_flight_count} at most"
    );
    if item_count < MAX_SHARED_ITEMS {
        return item_count;
    }
    assert_eq!(FilterKey::new("shared", Kind::Plain).get_stat(client, "layers"), 2, "no quotient layer");
    client.assert_reply("DEL shared", ":1\r\n");
    for worker in workers {
        worker.shared.acknowledged.clear();
    }
    0
}

fn run_workload_and_kill(server: Server, workers: &mut [Worker], steps_before_kill: usize) {
    let step_count = &AtomicUsize::new(0);
    thread::scope(|scope| {
        for worker in workers {
            let mut client = server.connect();
            scope.spawn(move || {
                while worker.run_step(&mut client).is_some() {
                    step_count.fetch_add(1, Relaxed);
                }
            });
        }
        wait_until("the workers to make progress", || step_count.load(Relaxed) >= steps_before_kill);
        server.kill();
    });
}

#[test]
fn every_acknowledged_write_survives_kill_9() {
    let mut rng = create_seeded_rng();
    let dir = create_temp_dir();
    let mut workers: Vec<_> = (0..WORKER_COUNT).map(|index| Worker::new(index, rng.fork())).collect();
    let mut server = Server::start(dir.path(), &[]);
    // This filter makes snapshots take long enough for writes and kills to overlap them.
    let padding_items = generate_items("padding-", 0..2000);
    server.connect().assert_ok("BF.RESERVE padding 0.01 2000000");
    server.connect().add_items("padding", &padding_items);

    let mut shared_count = 0;
    for round in 1..=read_env_number("CRASH_ROUNDS", 30) {
        run_workload_and_kill(server, &mut workers, rng.usize(..MAX_STEPS_PER_ROUND));
        let appendfsync = rng.choice(["always", "everysec", "no"]).unwrap();
        println!("round {round}: restarting with appendfsync {appendfsync}");
        server = Server::start(dir.path(), &["--threads", "3", "--appendfsync", appendfsync]);

        let mut client = server.connect();
        for worker in &mut workers {
            worker.verify_recovery(&mut client);
        }
        shared_count = verify_shared_filter(&mut client, &mut workers, shared_count);
        client.assert_contains_all("padding", &padding_items);
        assert_eq!(client.get_info_field("possible_loss"), "0");
    }
}
