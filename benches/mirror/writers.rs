//! The latency of `BF.ADD` while the key has idle mirrors.

use std::net::SocketAddr;
use std::time::Instant;

use anyhow::Result;

use crate::fixture::{KEY, create_sealed_filter, format_item, start_ready_mirror};
use crate::support::client::Client;
use crate::support::options::Options;
use crate::support::process::SepalProcess;
use crate::support::stats::median;
use crate::support::table::Table;

const ADDS_PER_ROUND: u64 = 2000;
const MIRROR_COUNTS: [usize; 3] = [0, 1, 8];

pub(crate) fn measure_add_latency(options: &Options) -> Result<Table> {
    let mut table = Table::new(
        "Writers",
        "The median microseconds of a `BF.ADD` of a new item, by the number of leased mirrors on the same machine.",
        &["`appendfsync`", "No mirror", "1 mirror", "8 mirrors", "8 mirrors / none"],
    );
    for flags @ [_, policy] in [&["--appendfsync", "always"], &["--appendfsync", "everysec"]] {
        let micros = time_adds(options, SepalProcess::start(flags)?.address)?;
        let cells = micros.iter().map(|micros| format!("{micros:.0}"));
        table.push_row(policy, cells.chain([format!("{:.2}x", micros[2] / micros[0])]));
    }
    Ok(table)
}

/// One median per entry of [`MIRROR_COUNTS`]. The rounds alternate between them, so that drift affects all equally.
fn time_adds(options: &Options, sepal: SocketAddr) -> Result<[f64; 3]> {
    let client = &mut Client::connect(sepal)?;
    let add_count = options.scale_count(ADDS_PER_ROUND);
    let mut samples = MIRROR_COUNTS.map(|_| Vec::new());
    for _ in 0..options.rounds {
        for (mirror_count, samples) in MIRROR_COUNTS.into_iter().zip(&mut samples) {
            create_sealed_filter(client, KEY, 100 * add_count, 0)?;
            let _mirrors =
                (0..mirror_count).map(|_| start_ready_mirror(sepal)).collect::<Result<Vec<_>>>()?;
            for item in (0..add_count).map(format_item) {
                let start = Instant::now();
                client.execute_with_arguments("BF.ADD", &[KEY, &item])?;
                samples.push(start.elapsed().as_secs_f64() * 1e6);
            }
        }
    }
    Ok(samples.map(median))
}
