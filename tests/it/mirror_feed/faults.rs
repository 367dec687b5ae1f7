//! The promise of a leased mirror, while processes are killed, paused and cut off.

use std::thread::sleep;
use std::time::Duration;

use rustix::process::Signal;

use crate::support::files::create_temp_dir;
use crate::support::mirrors::fault_workload::FaultWorkload;
use crate::support::mirrors::reader_process::run_reader_if_requested;
use crate::support::mirrors::relay::Relay;
use crate::support::server::Server;

/// Longer than the default lease.
const SERVER_PAUSE: Duration = Duration::from_millis(700);

#[derive(Clone, Copy, Debug)]
enum Fault {
    KillMirror,
    PauseMirror,
    BlockLink,
    CloseLink,
    /// The mirror's link is blocked first, so it keeps its lease from the old process.
    KillServer,
    PauseServer,
    Rebuild,
    Rename,
}

#[test]
fn no_mirror_misses_an_acknowledged_add_during_faults() {
    use Fault::{BlockLink, CloseLink, KillMirror, KillServer, PauseMirror, PauseServer, Rebuild, Rename};

    run_reader_if_requested();
    let dir = create_temp_dir();
    let server = Server::start(dir.path(), &[]);
    let relays = [(); 3].map(|()| Relay::start(server.port));
    let reader_ports = relays.iter().map(|relay| relay.port).collect();
    let workload = FaultWorkload::new(&mut server.connect(), "users", vec![server.port], reader_ports);
    let mut servers = vec![server];
    let faults = [KillMirror, PauseMirror, BlockLink, CloseLink, KillServer, PauseServer, Rebuild, Rename];
    workload.run_with_faults(&faults, |fault, index| match fault {
        KillMirror => workload.replace_reader(index),
        PauseMirror => workload.pause_reader(index),
        BlockLink => {
            relays[index].set_blocked(true);
            workload.wait_for_writes(20);
            relays[index].set_blocked(false);
        }
        CloseLink => relays[index].close_connections(),
        KillServer => {
            relays[index].set_blocked(true);
            servers.remove(0).kill();
            let server = servers.push_mut(Server::start(dir.path(), &[]));
            *workload.server_ports.write().unwrap() = vec![server.port];
            for relay in &relays {
                relay.set_target_port(server.port);
            }
            workload.wait_for_writes(20);
            relays[index].set_blocked(false);
        }
        PauseServer => {
            servers[0].send_signal(Signal::STOP);
            sleep(SERVER_PAUSE);
            servers[0].send_signal(Signal::CONT);
        }
        Rebuild => workload.rebuild_filter(&mut servers[0].connect()),
        Rename => workload.rename_filter(&mut servers[0].connect()),
    });
}
