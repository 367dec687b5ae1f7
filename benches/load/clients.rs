//! Measures the servers with real client programs: redis-benchmark, redis-py and Sepal's command-line tools.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::servers::{PerServer, Server, Servers, format_speedup};
use crate::support::options::Options;
use crate::support::runner::Runner;
use crate::support::stats::median;
use crate::support::table::Table;
use crate::workload::LARGE_CAPACITY;

const KEY: &str = "bench:clients";

const TITLE: &str = "Real clients";
const DESCRIPTION: &str = "\
Real programs run on the generator's core, against a filter with a capacity of 100 million. The first ratio compares
server CPU time per item. The second compares items per second, which the client limits in most rows. Sepal's tools read
5 million lines, and `redis-cli --pipe` receives one `BF.ADD` per line.";
const COLUMNS: &[&str] =
    &["Client", "Sepal, CPU ns per item", "Peer", "Ratio", "Sepal, million items/s", "Peer", "Ratio"];

pub(crate) struct Case {
    name: &'static str,
    item_count: u64,
    /// A shell command that processes `$ITEM_COUNT` items of `$KEY`. In its working directory, the file
    /// `lines` has one item per line and the file `adds` has one `BF.ADD` per item.
    command: &'static str,
    /// The command that a user of the peer would run instead of `command`.
    peer_command: Option<&'static str>,
    /// A write case starts with an empty filter, and a lookup case with a filter that contains `lines`.
    is_write: bool,
}

impl Case {
    const fn lookup(name: &'static str, item_count: u64, command: &'static str) -> Self {
        Self { name, item_count, command, peer_command: None, is_write: false }
    }

    const fn write(name: &'static str, item_count: u64, command: &'static str) -> Self {
        Self { is_write: true, ..Self::lookup(name, item_count, command) }
    }
}

const LOAD_COMMAND: &str = "$SEPAL load --url redis://$HOST:$PORT $KEY lines";
pub(crate) const SEPAL_LOAD_CASE: Case = Case::write("sepal load", 5_000_000, LOAD_COMMAND);

#[rustfmt::skip]
const CASES: [Case; 11] = [
    Case::lookup("redis-benchmark, BF.EXISTS, pipeline 64", 2_000_000,
        "redis-benchmark -h $HOST -p $PORT -q -c 16 -P 64 -n $ITEM_COUNT -r 2000000000 BF.EXISTS $KEY item:number:__rand_int__"),
    Case::lookup("redis-benchmark, BF.EXISTS, pipeline 64, TLS", 2_000_000,
        "redis-benchmark -h $HOST -p $TLS_PORT --tls --insecure -q -c 16 -P 64 -n $ITEM_COUNT -r 2000000000 BF.EXISTS $KEY item:number:__rand_int__"),
    Case::lookup("redis-benchmark, BF.EXISTS, no pipeline, TLS", 50_000,
        "redis-benchmark -h $HOST -p $TLS_PORT --tls --insecure -q -c 50 -n $ITEM_COUNT -r 2000000000 BF.EXISTS $KEY item:number:__rand_int__"),
    Case::lookup("redis-benchmark, BF.MEXISTS 1000", 4_000_000,
        "redis-benchmark -h $HOST -p $PORT -q -c 4 -n $((ITEM_COUNT / 1000)) -r 2000000000 BF.MEXISTS $KEY $(yes item:number:__rand_int__ | head -n 1000)"),
    Case::lookup("redis-benchmark, BF.MEXISTS 1000, TLS", 4_000_000,
        "redis-benchmark -h $HOST -p $TLS_PORT --tls --insecure -q -c 4 -n $((ITEM_COUNT / 1000)) -r 2000000000 BF.MEXISTS $KEY $(yes item:number:__rand_int__ | head -n 1000)"),
    Case::lookup("redis-py, BF.MEXISTS 1000", 500_000, "python3 -c \"import redis
bloom, items = redis.Redis('$HOST', $PORT).bf(), open('lines').read().split()
for first in range(0, $ITEM_COUNT, 1000): bloom.mexists('$KEY', *items[first:first + 1000])\""),
    Case::lookup("redis-py, default pipeline of 100 BF.EXISTS", 50_000, "python3 -c \"import redis
pipeline, items = redis.Redis('$HOST', $PORT).pipeline(), open('lines').read().split()
for first in range(0, $ITEM_COUNT, 100):
    for item in items[first:first + 100]: pipeline.execute_command('BF.EXISTS', '$KEY', item)
    pipeline.execute()\""),
    Case {
        peer_command: Some("redis-cli -h $HOST -p $PORT --pipe <adds"),
        ..Case::write("sepal load, beside redis-cli --pipe", 5_000_000, LOAD_COMMAND)
    },
    SEPAL_LOAD_CASE,
    Case::lookup("sepal check", 5_000_000, "$SEPAL check --url redis://$HOST:$PORT $KEY lines"),
    Case::write("sepal dedupe", 5_000_000, "$SEPAL dedupe --url redis://$HOST:$PORT $KEY lines"),
];

pub(crate) struct Sample {
    cpu_ns_per_item: f64,
    pub(crate) items_per_second: f64,
}

pub(crate) fn run_cases(options: &Options, servers: &mut Servers, runner: &mut Runner) {
    let mut table = Table::new(TITLE, DESCRIPTION, COLUMNS);
    for case in CASES.iter().filter(|case| options.is_selected(case.name)) {
        let Some(samples) = runner.run_case(case.name, || compare_servers(options, servers, case)) else {
            continue;
        };
        let cpu_times = samples.map(|sample| sample.cpu_ns_per_item);
        let throughputs = samples.map(|sample| sample.items_per_second);
        let mut cells = cpu_times.format_cells(|nanoseconds| format!("{nanoseconds:.1}")).to_vec();
        cells.push(format_speedup(cpu_times.peer_to_sepal_ratio()));
        cells.extend(throughputs.format_cells(|throughput| format!("{:.2}", throughput / 1e6)));
        cells.push(format_speedup(throughputs.sepal_to_peer_ratio()));
        table.push_row(case.name, cells);
    }
    runner.add_table(&table);
}

/// Returns each server's medians over all rounds.
pub(crate) fn compare_servers(
    options: &Options,
    servers: &mut Servers,
    case: &Case,
) -> Result<PerServer<Sample>> {
    let item_count = options.scale_count(case.item_count);
    let input_directory = TempDir::new()?;
    write_input_file(&input_directory.path().join("lines"), "", item_count)?;
    write_input_file(&input_directory.path().join("adds"), &format!("BF.ADD {KEY} "), item_count)?;
    let rounds = servers.measure_rounds(options, |server| {
        measure_round(options, server, case, item_count, input_directory.path())
    })?;
    Ok(rounds.map(|rounds| Sample {
        cpu_ns_per_item: median(rounds.iter().map(|round| round.cpu_ns_per_item)),
        items_per_second: median(rounds.iter().map(|round| round.items_per_second)),
    }))
}

fn write_input_file(path: &Path, line_prefix: &str, item_count: u64) -> Result<()> {
    let mut file = BufWriter::new(File::create(path)?);
    for number in 0..item_count {
        writeln!(file, "{line_prefix}item:number:{number:012}")?;
    }
    Ok(file.flush()?)
}

fn measure_round(
    options: &Options,
    server: &mut Server,
    case: &Case,
    item_count: u64,
    input_directory: &Path,
) -> Result<Sample> {
    let mut client = server.connect_client()?;
    let environment = [
        ("HOST", server.address.ip().to_string()),
        ("PORT", server.address.port().to_string()),
        ("TLS_PORT", client.get_setting("tls-port")?),
        ("ITEM_COUNT", item_count.to_string()),
        ("KEY", KEY.to_owned()),
        ("SEPAL", env!("CARGO_BIN_EXE_sepal").to_owned()),
    ];
    let run_shell_command = |command: &str| {
        let output = Command::new("sh")
            .args(["-c", command])
            .current_dir(input_directory)
            .envs(environment.clone())
            .stdout(Stdio::null())
            .output()?;
        ensure!(
            output.status.success(),
            "the client failed ({}): {}",
            output.status,
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(())
    };
    client.delete_key(KEY)?;
    client.reserve_filter(KEY, 0.01, options.scale_count(LARGE_CAPACITY), "")?;
    if !case.is_write {
        run_shell_command(LOAD_COMMAND).context("cannot fill the filter")?;
    }
    server.has_unsynced_writes = !case.is_write;

    let command = if server.is_sepal { case.command } else { case.peer_command.unwrap_or(case.command) };
    let (elapsed, cpu_seconds) = server.measure_cpu_seconds(options, &mut client, case.is_write, || {
        let start = Instant::now();
        run_shell_command(command)?;
        Ok(start.elapsed())
    })?;

    // An add that is a false positive does not increase the count, so the check allows 2% fewer items.
    let stored_count = client.get_item_count(KEY)?;
    ensure!(
        stored_count >= item_count / 100 * 98,
        "the filter has only {stored_count} of {item_count} items"
    );
    client.delete_key(KEY)?;
    Ok(Sample {
        cpu_ns_per_item: cpu_seconds * 1e9 / item_count as f64,
        items_per_second: item_count as f64 / elapsed.as_secs_f64(),
    })
}
