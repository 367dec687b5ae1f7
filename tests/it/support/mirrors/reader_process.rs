//! A separate process with a mirror, which looks up each item as soon as it is told that the add was acknowledged.
//!
//! The process is this test binary. It runs the test [`ENTRY_TEST`], which calls [`run_reader_if_requested`] first.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::{env, thread};

use sepal_mirror::{Answer, Mirror, MirrorOptions};

use crate::support::process::Process;
use crate::support::wait::wait_for;

const ENTRY_TEST: &str = "mirror_feed::faults::no_mirror_misses_an_acknowledged_add_during_faults";
/// Holds the parent's port, the server's port and the key.
const ARGUMENTS_VARIABLE: &str = "MIRROR_READER_ARGUMENTS";
const RECENT_ITEM_COUNT: u64 = 4;

#[derive(Default)]
pub struct ReaderCounters {
    pub checks: AtomicU64,
    /// The checks in which an item that was never added was reported as absent.
    pub absent_answers: AtomicU64,
    /// The checks in which an acknowledged item was reported as absent.
    pub false_negatives: AtomicU64,
}

pub struct ReaderProcess {
    pub process: Process,
    pub results: Arc<ReaderCounters>,
    socket: Mutex<TcpStream>,
}

pub fn format_item(number: u64) -> String {
    format!("item-{number}")
}

impl ReaderProcess {
    pub fn spawn(server_port: u16, key: &str, results: Arc<ReaderCounters>) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        listener.set_nonblocking(true).unwrap();
        let arguments = format!("{} {server_port} {key}", listener.local_addr().unwrap().port());
        let mut command = Command::new(env::current_exe().unwrap());
        let process = Process::spawn(
            command.args(["--exact", ENTRY_TEST, "--nocapture"]).env(ARGUMENTS_VARIABLE, arguments),
        );
        let (socket, _) = wait_for("the reader process to connect", || listener.accept().ok());
        socket.set_nonblocking(false).unwrap();
        socket.set_nodelay(true).unwrap();

        let (mut result_socket, thread_results) = (socket.try_clone().unwrap(), Arc::clone(&results));
        thread::spawn(move || {
            let mut flags = [0; 2];
            while result_socket.read_exact(&mut flags).is_ok() {
                thread_results.false_negatives.fetch_add(flags[0].into(), Relaxed);
                thread_results.absent_answers.fetch_add(flags[1].into(), Relaxed);
                thread_results.checks.fetch_add(1, Relaxed);
            }
        });
        Self { process, results, socket: Mutex::new(socket) }
    }

    /// Tells the process that the adds of the items from 1 to `number` have been acknowledged.
    pub fn announce_item(&self, number: u64) {
        self.socket.lock().unwrap().write_all(&number.to_le_bytes()).unwrap();
    }
}

/// In a process that [`ReaderProcess::spawn`] has started, checks items until the parent ends, and exits.
pub fn run_reader_if_requested() {
    let Ok(arguments) = env::var(ARGUMENTS_VARIABLE) else { return };
    let [parent_port, server_port, key] = arguments.split(' ').collect::<Vec<_>>().try_into().unwrap();
    let mirror =
        Mirror::connect(&format!("redis://127.0.0.1:{server_port}"), key, MirrorOptions::default()).unwrap();
    let is_absent = |item: String| mirror.guard(item.as_bytes()) == Answer::Absent;
    let mut socket = TcpStream::connect(format!("127.0.0.1:{parent_port}")).unwrap();
    socket.set_nodelay(true).unwrap();
    let mut number_bytes = [0; 8];
    while socket.read_exact(&mut number_bytes).is_ok() {
        let number = u64::from_le_bytes(number_bytes);
        let recent_numbers = (1..=number).rev().take(RECENT_ITEM_COUNT as usize);
        let old_number = fastrand::Rng::with_seed(number).u64(1..=number);
        let missed_number = recent_numbers.chain([old_number]).find(|&number| is_absent(format_item(number)));
        if let Some(missed_number) = missed_number {
            println!("item {missed_number} is absent after item {number}: {:?}", mirror.status());
        }
        let flags = [missed_number.is_some(), is_absent(format!("absent-{number}"))];
        if socket.write_all(&flags.map(u8::from)).is_err() {
            break;
        }
    }
    std::process::exit(0);
}
