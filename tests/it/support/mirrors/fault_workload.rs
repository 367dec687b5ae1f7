//! Writers that add items and then tell [reader processes](super::reader_process), while a test injects faults.
//!
//! `MIRROR_FAULT_ROUNDS` sets how often each fault is injected, and `TEST_SEED` their order.

use std::fmt::Debug;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, RwLock};
use std::thread::{self, sleep};
use std::time::Duration;

use rustix::process::Signal;

use super::reader_process::{ReaderCounters, ReaderProcess, format_item};
use crate::support::client::Client;
use crate::support::environment::{create_seeded_rng, read_env_number};
use crate::support::threads::StopOnDrop;
use crate::support::wait::wait_until;

/// The writers race to add the same item, so one of them often finds it present.
const WRITER_COUNT: usize = 2;
const WRITE_INTERVAL: Duration = Duration::from_millis(2);
/// Longer than a lease, and shorter than a failover.
const WRITE_TIMEOUT: Duration = Duration::from_millis(1500);
const MIN_WRITES_BETWEEN_FAULTS: u64 = 50;

pub struct FaultWorkload {
    pub key: String,
    /// The writers try these ports in turn.
    pub server_ports: RwLock<Vec<u16>>,
    /// The port that each reader connects to first.
    reader_ports: Vec<u16>,
    readers: RwLock<Vec<ReaderProcess>>,
    /// The adds of all items from 1 to this number have been acknowledged.
    acked_number: AtomicU64,
    is_stopped: AtomicBool,
}

impl FaultWorkload {
    /// Creates a sealed filter that has to grow, and starts one reader for each of `reader_ports`.
    pub fn new(client: &mut Client, key: &str, server_ports: Vec<u16>, reader_ports: Vec<u16>) -> Self {
        client.assert_ok(&format!("BF.RESERVE {key} 1e-6 100"));
        client.assert_ok(&format!("BF.SEAL {key}"));
        let readers =
            reader_ports.iter().map(|&port| ReaderProcess::spawn(port, key, Arc::default())).collect();
        Self {
            key: key.into(),
            server_ports: RwLock::new(server_ports),
            reader_ports,
            readers: RwLock::new(readers),
            acked_number: AtomicU64::new(0),
            is_stopped: AtomicBool::new(false),
        }
    }

    /// Calls `inject_fault` with each of `faults` and the index of a reader. Asserts that no mirror misses an
    /// acknowledged item, that every mirror recovers from every fault, and that mirrors usually answer.
    pub fn run_with_faults<F: Copy + Debug>(&self, faults: &[F], mut inject_fault: impl FnMut(F, usize)) {
        let mut rng = create_seeded_rng();
        let round_count = read_env_number("MIRROR_FAULT_ROUNDS", 1);
        let mut schedule = faults.repeat(round_count as usize);
        rng.shuffle(&mut schedule);
        thread::scope(|scope| {
            let _stop_guard = StopOnDrop(&self.is_stopped);
            for _ in 0..WRITER_COUNT {
                scope.spawn(|| self.run_writer());
            }
            self.wait_until_mirrors_answer();
            for fault in schedule {
                let start_number = self.acked_number.load(SeqCst);
                println!("{fault:?} after item {start_number}");
                inject_fault(fault, rng.usize(..self.reader_ports.len()));
                self.wait_until_mirrors_answer();
                // Most writes thus happen between the faults, when the mirrors have no reason not to answer.
                let fault_write_count = self.acked_number.load(SeqCst) - start_number;
                self.wait_for_writes(MIN_WRITES_BETWEEN_FAULTS.max(fault_write_count * 5 / 4));
                assert_eq!(self.sum_results(|results| &results.false_negatives), 0, "after {fault:?}");
            }
        });
        let check_count = self.sum_results(|results| &results.checks);
        let absent_count = self.sum_results(|results| &results.absent_answers);
        println!("mirrors answered 0 for an absent item in {absent_count} of {check_count} checks");
        assert!(2 * absent_count > check_count);
    }

    pub fn wait_for_writes(&self, write_count: u64) {
        let end_number = self.acked_number.load(SeqCst) + write_count;
        wait_until("writes to be acknowledged", || self.acked_number.load(SeqCst) >= end_number);
    }

    /// Sends `SIGKILL` to a reader, and starts another one.
    pub fn replace_reader(&self, index: usize) {
        let results = Arc::clone(&self.readers.read().unwrap()[index].results);
        let reader = ReaderProcess::spawn(self.reader_ports[index], &self.key, results);
        self.readers.write().unwrap()[index] = reader;
    }

    /// Stops a reader until writers have continued without it. It then looks up the items that it has missed.
    pub fn pause_reader(&self, index: usize) {
        self.readers.read().unwrap()[index].process.send_signal(Signal::STOP);
        self.wait_for_writes(20);
        self.readers.read().unwrap()[index].process.send_signal(Signal::CONT);
    }

    pub fn rebuild_filter(&self, client: &mut Client) {
        let key = &self.key;
        let token = client.call(&format!("BF.REBUILD {key} BEGIN")).to_text();
        // The next item may have been added before the rebuild began, although it is not yet acknowledged.
        let items: Vec<_> = (1..=self.acked_number.load(SeqCst) + 1).map(format_item).collect();
        for batch in items.chunks(1000) {
            assert!(!client.call(&format!("BF.REBUILD {key} ADD {token} {}", batch.join(" "))).has_error());
        }
        client.assert_ok(&format!("BF.REBUILD {key} COMMIT {token}"));
    }

    /// Atomically renames the filter away, and renames a sealed copy of it to its key.
    pub fn rename_filter(&self, client: &mut Client) {
        let key = &self.key;
        client.assert_ok("MULTI");
        for command in ["RENAME @ @-old", "COPY @-old @-new", "BF.SEAL @-new", "RENAME @-new @", "DEL @-old"]
        {
            client.assert_reply(&command.replace('@', key), "+QUEUED\r\n");
        }
        assert!(!client.call("EXEC").has_error());
    }

    fn sum_results(&self, get_counter: impl Fn(&ReaderCounters) -> &AtomicU64) -> u64 {
        self.readers.read().unwrap().iter().map(|reader| get_counter(&reader.results).load(SeqCst)).sum()
    }

    fn wait_until_mirrors_answer(&self) {
        self.wait_for_writes(5);
        for index in 0..self.reader_ports.len() {
            let results = Arc::clone(&self.readers.read().unwrap()[index].results);
            let start_count = results.absent_answers.load(SeqCst);
            wait_until("a mirror to answer 0", || results.absent_answers.load(SeqCst) > start_count + 5);
        }
    }

    fn run_writer(&self) {
        for attempt in (0..).take_while(|_| !self.is_stopped.load(SeqCst)) {
            let server_ports = self.server_ports.read().unwrap().clone();
            // Any error means that this node does not serve the key now.
            let _ = self.add_items_until_error(server_ports[attempt % server_ports.len()]);
            sleep(WRITE_INTERVAL);
        }
    }

    fn add_items_until_error(&self, port: u16) -> redis::RedisResult<()> {
        let client = redis::Client::open(("127.0.0.1", port))?;
        let mut connection = client.get_connection_with_timeout(WRITE_TIMEOUT)?;
        connection.set_read_timeout(Some(WRITE_TIMEOUT))?;
        while !self.is_stopped.load(SeqCst) {
            let number = self.acked_number.load(SeqCst) + 1;
            redis::cmd("BF.ADD").arg(&self.key).arg(format_item(number)).query::<bool>(&mut connection)?;
            self.readers.read().unwrap().iter().for_each(|reader| reader.announce_item(number));
            self.acked_number.fetch_max(number, SeqCst);
            sleep(WRITE_INTERVAL);
        }
        Ok(())
    }
}
