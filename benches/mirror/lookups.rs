//! The time per lookup through a mirror, and through the `redis` crate.

use std::hint::black_box;
use std::net::SocketAddr;
use std::time::Instant;

use anyhow::{Result, ensure};
use sepal_mirror::Answer;

use crate::fixture::{KEY, create_filter, create_sealed_filter, format_item, start_ready_mirror};
use crate::support::client::Client;
use crate::support::options::Options;
use crate::support::stats::median;
use crate::support::table::{Table, format_cell};

const ITEM_COUNT: u64 = 10_000_000;
/// Enough distinct items to touch every line of the filter several times.
const QUERY_COUNT: u64 = 2_000_000;
const REQUEST_COUNT: usize = 10_000;
const BATCH_SIZE: usize = 100;

pub(crate) fn measure_lookups(options: &Options, sepal: SocketAddr) -> Result<Table> {
    let item_count = options.scale_count(ITEM_COUNT);
    let mut clients = vec![Client::connect(sepal)?];
    create_sealed_filter(&mut clients[0], KEY, item_count, item_count)?;
    if let Some(peer) = options.peer {
        clients.push(Client::connect(peer)?);
        create_filter(&mut clients[1], KEY, item_count, item_count)?;
    }
    let mut rng = fastrand::Rng::with_seed(1);
    let items: Vec<_> =
        (0..options.scale_count(QUERY_COUNT)).map(|_| format_item(rng.u64(..2 * item_count))).collect();
    let mirror = start_ready_mirror(sepal)?;

    let mut table = Table::new(
        "Lookups",
        "Nanoseconds per item from one thread, in a filter of 10 million items at 1%. Half of the items are present.",
        &["Call", "Mirror", "`redis` crate on Sepal", "`redis` crate on the peer", "Peer / mirror"],
    );
    for (name, batch_size) in [("One item", 1), ("100 items", BATCH_SIZE)] {
        let mut answers = [Answer::Unknown; BATCH_SIZE];
        let mirror_nanos = time_batches(options, &items, batch_size, |batch| {
            let answers = &mut answers[..batch.len()];
            if let [item] = batch {
                answers[0] = mirror.guard(item.as_bytes());
            } else {
                mirror.guard_many_into(batch, answers);
            }
            // An unknown answer costs no probe, so it must not be timed as a lookup.
            ensure!(!black_box(answers).contains(&Answer::Unknown), "the mirror lost its lease");
            Ok(())
        })?;
        let remote_items = &items[..items.len().min(REQUEST_COUNT * batch_size)];
        let time_server = |address: SocketAddr| {
            let mut connection = redis::Client::open(format!("redis://{address}"))?.get_connection()?;
            let command = if batch_size == 1 { "BF.EXISTS" } else { "BF.MEXISTS" };
            time_batches(options, remote_items, batch_size, |batch| {
                black_box(redis::cmd(command).arg(KEY).arg(batch).query::<redis::Value>(&mut connection)?);
                Ok(())
            })
        };
        let (sepal_nanos, peer_nanos) = (time_server(sepal)?, options.peer.map(time_server).transpose()?);
        table.push_row(
            name,
            [
                format!("{mirror_nanos:.1}"),
                format!("{sepal_nanos:.0}"),
                format_cell(peer_nanos, |nanos| format!("{nanos:.0}")),
                format_cell(peer_nanos, |nanos| format!("{:.0}x", nanos / mirror_nanos)),
            ],
        );
    }
    clients.iter_mut().try_for_each(|client| client.delete_key(KEY))?;
    Ok(table)
}

/// The median over the rounds of the nanoseconds per item.
fn time_batches(
    options: &Options,
    items: &[String],
    batch_size: usize,
    mut look_up: impl FnMut(&[String]) -> Result<()>,
) -> Result<f64> {
    let mut samples = Vec::new();
    for _ in 0..options.rounds {
        let start = Instant::now();
        items.chunks(batch_size).try_for_each(&mut look_up)?;
        samples.push(start.elapsed().as_nanos() as f64 / items.len() as f64);
    }
    Ok(median(samples))
}
