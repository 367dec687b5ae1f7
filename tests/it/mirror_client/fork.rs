//! A mirror that a forked child inherits, as under gunicorn with `--preload`.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;

use nix::libc;
use sepal_mirror::{Answer, MirrorOptions, State};

use crate::support::assertions::assert_contains;
use crate::support::cli::format_url;
use crate::support::client::Client;
use crate::support::mirrors::client::{assert_follows_add, start_mirror, start_ready_mirror};
use crate::support::process::run_expecting_code;
use crate::support::server::Server;
use crate::support::wait::TIMEOUT;

/// Holds the server's port in the process that forks.
const PORT_VARIABLE: &str = "SEPAL_TEST_FORK_PORT";

/// Runs `test` in a forked child, and waits for it to succeed.
#[expect(unsafe_code, reason = "the standard library cannot fork")]
fn run_in_child(test: impl FnOnce()) {
    // SAFETY: apart from mirrors, the only other thread is the test harness's, which is waiting for this one.
    let pid = unsafe { libc::fork() };
    if pid == 0 {
        // SAFETY: `alarm` has no preconditions. Its signal ends a child that has deadlocked.
        unsafe { libc::alarm(TIMEOUT.as_secs() as u32) };
        let exit_code = catch_unwind(AssertUnwindSafe(test)).is_err().into();
        // SAFETY: `_exit` has no preconditions.
        unsafe { libc::_exit(exit_code) };
    }
    let mut status = -1;
    // SAFETY: `status` is valid for the write.
    assert_eq!(unsafe { libc::waitpid(pid, &raw mut status, 0) }, pid);
    assert_eq!(status, 0, "the child failed");
}

/// The test runs itself again in a process of its own, because a child would inherit the sockets of other tests.
#[test]
fn a_child_reconnects_by_itself_and_leaves_its_parents_mirror_alone() {
    if let Ok(port) = std::env::var(PORT_VARIABLE) {
        return fork_with_open_mirrors(port.parse().unwrap());
    }
    let server = Server::start_empty(&["--mirror-lease-ms", "10000"]);
    let mut client = server.connect();
    // The layer is large enough to be memory-mapped.
    client.assert_ok("BF.RESERVE users 1e-9 1000000");
    client.assert_reply("BF.ADD users member", ":1\r\n");
    client.assert_ok("BF.SEAL users");
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", std::thread::current().name().unwrap(), "--nocapture"]);
    assert_contains(&run_expecting_code(command.env(PORT_VARIABLE, server.port.to_string()), 0), "1 passed");
}

fn fork_with_open_mirrors(port: u16) {
    let mut mirror = Some(start_ready_mirror(&format_url(port), "users", MirrorOptions::default()));
    let mut client = Client::connect(port);
    run_in_child(|| {
        let mirror = mirror.take().unwrap();
        let mut client = Client::connect(port);
        // The inherited copy lacks this add, although its lease has not expired.
        client.assert_reply("BF.ADD users before-first-lookup", ":1\r\n");
        assert_ne!(mirror.guard(b"before-first-lookup"), Answer::Absent);
        assert_follows_add(&mirror, &mut client, "users", "child");
        assert_eq!(client.get_info_number("mirror_leases"), 2);
        run_in_child(|| {
            assert_follows_add(&mirror, &mut Client::connect(port), "users", "grandchild");
            mirror.close();
        });
        assert_eq!(mirror.guard_many(["member", "grandchild"]), [Answer::MaybePresent; 2]);
    });
    run_in_child(|| drop(mirror.take()));
    let mirror = mirror.unwrap();
    run_in_child(|| {
        mirror.close();
        assert_eq!((mirror.status().state, mirror.guard(b"absent")), (State::Closed, Answer::Unknown));
    });

    // Each of these forks races with the start of the background thread.
    for _ in 0..10 {
        let starting_mirror = start_mirror(port, "users");
        run_in_child(|| {
            starting_mirror.wait_until_ready(TIMEOUT).unwrap();
            starting_mirror.close();
        });
    }

    assert_follows_add(&mirror, &mut client, "users", "parent");
    assert_eq!(mirror.guard_many(["member", "child"]), [Answer::MaybePresent; 2]);
    let status = mirror.status();
    assert_eq!((status.sync_count, status.resume_count, status.last_error), (1, 0, None));
    assert_eq!(client.get_info_number("mirror_missed_leases"), 0);
    // The process must be able to exit with a mirror open.
    std::mem::forget(mirror);
}
