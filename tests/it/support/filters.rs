//! Helpers that operate on every kind of filter through one interface.

use sepal::filter::Kind;

use super::client::Client;
use super::resp::encode_command;

/// A window that is longer than any test.
pub const LONG_WINDOW: Kind = Kind::Window { seconds: u32::MAX };
/// The kinds that guarantee their configured error rate.
pub const RATE_BOUNDED_KINDS: [Kind; 5] =
    [Kind::Plain, Kind::Counting, Kind::Deletable, LONG_WINDOW, Kind::Cuckoo];
pub const ALL_KINDS: [Kind; 6] =
    [Kind::Plain, Kind::Classic, Kind::Counting, Kind::Deletable, LONG_WINDOW, Kind::Cuckoo];

/// Returns the `BF.RESERVE` option that selects `kind`.
pub fn format_kind_option(kind: Kind) -> String {
    match kind {
        Kind::Window { seconds } => format!("WINDOW {seconds}"),
        _ => kind.name().into(),
    }
}

/// Sends `command` with `items` in batches, and returns the integer result for each item.
#[track_caller]
pub fn query_items(client: &mut Client, command: &str, items: &[String]) -> Vec<i64> {
    let mut results = Vec::new();
    for batch in items.chunks(1000) {
        client.send(&encode_command(&format!("{command} {}", batch.join(" "))));
        let reply = client.receive_raw();
        let numbers = reply.lines().filter_map(|line| line.strip_prefix(':')?.parse::<i64>().ok());
        let previous_count = results.len();
        results.extend(numbers);
        assert_eq!(results.len() - previous_count, batch.len(), "{command}: {:?}", reply.lines().last());
    }
    results
}

/// Sends one request per item in a single write, and returns the raw replies.
#[track_caller]
pub fn call_pipelined(client: &mut Client, command: &str, items: &[String]) -> Vec<String> {
    client.send(
        &items.iter().flat_map(|item| encode_command(&format!("{command} {item}"))).collect::<Vec<_>>(),
    );
    items.iter().map(|_| client.receive_raw()).collect()
}

/// Returns the bytes that count toward `maxmemory`.
pub fn get_used_memory(client: &mut Client) -> usize {
    client.get_info_number("used_memory")
}

/// The name and kind of a filter on a server.
#[derive(Clone, Debug)]
pub struct FilterKey {
    pub name: String,
    pub kind: Kind,
}

impl FilterKey {
    pub fn new(name: &str, kind: Kind) -> Self {
        Self { name: name.into(), kind }
    }

    /// Returns `BF.{verb} {name}`, or `CF.{verb} {name}` for a cuckoo filter.
    pub fn format_command(&self, verb: &str) -> String {
        format!(
            "{}.{verb} {}",
            if matches!(self.kind, Kind::Cuckoo | Kind::ClassicCuckoo) { "CF" } else { "BF" },
            self.name
        )
    }

    pub fn format_reserve_command(&self, rate: f64, capacity: usize) -> String {
        match self.kind {
            Kind::Cuckoo => format!("CF.RESERVE {} {} ERROR {rate:e}", self.name, capacity.max(4)),
            kind => format!("BF.RESERVE {} {rate:e} {capacity} {}", self.name, format_kind_option(kind)),
        }
    }

    #[track_caller]
    pub fn reserve(client: &mut Client, name: &str, kind: Kind, rate: f64, capacity: usize) -> Self {
        let key = Self::new(name, kind);
        client.assert_ok(&key.format_reserve_command(rate, capacity));
        key
    }

    #[track_caller]
    pub fn add_items(&self, client: &mut Client, items: &[String]) {
        assert!(
            !query_items(client, &format!("{} ITEMS", self.format_command("INSERT")), items).contains(&-1)
        );
    }

    /// Returns one result per item, with the values of `BF.MDEL`.
    #[track_caller]
    pub fn remove_items(&self, client: &mut Client, items: &[String]) -> Vec<i64> {
        if self.kind != Kind::Cuckoo {
            return query_items(client, &self.format_command("MDEL"), items);
        }
        let replies = call_pipelined(client, &self.format_command("DEL"), items);
        replies.iter().map(|reply| reply[1..].trim().parse().expect(reply)).collect()
    }

    /// Returns the indexes of the `items` that may be present.
    #[track_caller]
    pub fn find_positives(&self, client: &mut Client, items: &[String]) -> Vec<usize> {
        let results = query_items(client, &self.format_command("MEXISTS"), items);
        (0..items.len()).filter(|&index| results[index] == 1).collect()
    }

    #[track_caller]
    pub fn assert_contains_all(&self, client: &mut Client, items: &[String]) {
        assert_eq!(self.find_positives(client, items).len(), items.len(), "{self:?} has false negatives");
    }

    /// Returns an integer field of `BF.STATS`.
    #[track_caller]
    pub fn get_stat(&self, client: &mut Client, field: &str) -> usize {
        client.call(&format!("BF.STATS {}", self.name)).get_field(field).as_integer()
    }
}

pub fn has_possible_loss(client: &mut Client, key: &str) -> bool {
    client.call(&format!("BF.STATS {key}")).get_field("possible-loss").as_integer() == 1
}
