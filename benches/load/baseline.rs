//! Measures the kernel's share of an unpipelined request, with a stub server that reads each request without
//! parsing it and writes a fixed reply.

use std::io::{Read, Write};
use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Result, anyhow};
use mio::net::TcpListener;
use mio::{Events, Interest, Poll, Token};

use crate::affinity::{SERVER_CORE, pin_thread};
use crate::support::dataset::{Dataset, ItemSequence};
use crate::support::generator::{Generator, RunLimit};
use crate::support::options::Options;
use crate::support::request::Request;
use crate::support::runner::Runner;
use crate::support::stats::{median, read_thread_cpu_seconds};
use crate::support::table::Table;
use crate::workload::UNPIPELINED;
use crate::workload_table::EXISTS;

const ROW_NAME: &str = "Stub server, no pipeline";
const ROUND_DURATION: Duration = Duration::from_millis(500);
const LISTENER_TOKEN: Token = Token(usize::MAX);

const TITLE: &str = "Kernel baseline";
const DESCRIPTION: &str = "\
The stub server only reads each request and writes a fixed reply, so its CPU time is the kernel's share of an
unpipelined request.";
const COLUMNS: &[&str] = &["Workload", "CPU ns per request"];

pub(crate) fn run_cases(options: &Options, runner: &mut Runner) {
    let mut table = Table::new(TITLE, DESCRIPTION, COLUMNS);
    let measure_rounds =
        || (0..options.rounds).map(|_| measure_cpu_ns_per_request()).collect::<Result<Vec<_>>>();
    if options.is_selected(ROW_NAME)
        && let Some(rounds) = runner.run_case(ROW_NAME, measure_rounds)
    {
        table.push_row(ROW_NAME, [format!("{:.0}", median(rounds))]);
    }
    runner.add_table(&table);
}

fn measure_cpu_ns_per_request() -> Result<f64> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0).into())?;
    let address = listener.local_addr()?;
    let server_thread = std::thread::spawn(move || run_stub_server(listener));
    let request = Request::new(Dataset::with_single_key("floor"), EXISTS, 1);
    // Dropping the generator closes its connections, which stops the stub server.
    let stats = Generator::connect(address, request, UNPIPELINED)?
        .run(ItemSequence::absent(0), RunLimit::Duration(ROUND_DURATION))?;
    let cpu_seconds = server_thread.join().map_err(|_| anyhow!("the stub server panicked"))??;
    Ok(cpu_seconds * 1e9 / stats.item_count as f64)
}

/// Serves until a client disconnects, and returns the thread's CPU seconds.
fn run_stub_server(mut listener: TcpListener) -> Result<f64> {
    pin_thread(SERVER_CORE);
    let mut poll = Poll::new()?;
    let mut events = Events::with_capacity(256);
    let mut streams = Vec::new();
    let mut buffer = [0; 1024];
    poll.registry().register(&mut listener, LISTENER_TOKEN, Interest::READABLE)?;
    loop {
        poll.poll(&mut events, None)?;
        for event in &events {
            if event.token() == LISTENER_TOKEN {
                let (mut stream, _) = listener.accept()?;
                stream.set_nodelay(true)?;
                poll.registry().register(&mut stream, Token(streams.len()), Interest::READABLE)?;
                streams.push(stream);
                continue;
            }
            let stream = &mut streams[event.token().0];
            if stream.read(&mut buffer)? == 0 {
                return Ok(read_thread_cpu_seconds());
            }
            // The only request that is not a RESP array is the inline `PING` of the handshake.
            stream.write_all(if buffer[0] == b'*' { b":1\r\n" } else { b"+PONG\r\n" })?;
        }
    }
}
