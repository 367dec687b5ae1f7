//! Loopback relays that can partition a node, or hold back one message. As in a real network, a partition delays bytes and delivers
//! them after it heals.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Condvar, Mutex};
use std::thread;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Link {
    Etcd,
    OtherNodes,
}

/// A breakpoint with this port applies to the relays of all nodes.
pub const ANY_NODE: u16 = 0;

/// Each entry is a node, identified by its client port, and its partitioned link.
type Partitions = BTreeSet<(u16, Link)>;

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    /// From the side that opened the connection.
    Request,
    Response,
}

/// One direction of the connections through one relay.
#[derive(Clone, Copy, PartialEq)]
struct Route {
    node_port: u16,
    link: Link,
    direction: Direction,
}

struct BreakpointState {
    route: Route,
    pattern: String,
    is_reached: bool,
}

#[derive(Default)]
struct SharedState {
    partitions: Mutex<Partitions>,
    healed: Condvar,
    breakpoint: Mutex<Option<BreakpointState>>,
    breakpoint_removed: Condvar,
}

/// Until it is dropped, it blocks each connection on its route at the first bytes that contain its pattern.
pub struct Breakpoint(Arc<SharedState>);

impl Breakpoint {
    pub fn is_reached(&self) -> bool {
        self.0.breakpoint.lock().unwrap().as_ref().is_some_and(|breakpoint| breakpoint.is_reached)
    }
}

impl Drop for Breakpoint {
    fn drop(&mut self) {
        *self.0.breakpoint.lock().unwrap() = None;
        self.0.breakpoint_removed.notify_all();
    }
}

#[derive(Clone, Default)]
pub struct Network(Arc<SharedState>);

impl Network {
    pub fn partition(&self, node_port: u16, link: Link) {
        self.0.partitions.lock().unwrap().insert((node_port, link));
    }

    pub fn heal(&self) {
        self.0.partitions.lock().unwrap().clear();
        self.0.healed.notify_all();
    }

    /// A network has at most one breakpoint at a time.
    pub fn set_breakpoint(
        &self,
        node_port: u16,
        link: Link,
        direction: Direction,
        pattern: &str,
    ) -> Breakpoint {
        let route = Route { node_port, link, direction };
        *self.0.breakpoint.lock().unwrap() =
            Some(BreakpointState { route, pattern: pattern.into(), is_reached: false });
        Breakpoint(Arc::clone(&self.0))
    }

    /// Returns a port that forwards to `target_port`: from the node to etcd, or from other nodes to the node.
    pub fn start_relay(&self, node_port: u16, link: Link, target_port: u16) -> u16 {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let network = self.clone();
        let port = listener.local_addr().unwrap().port();
        thread::spawn(move || {
            for downstream in listener.incoming().flatten() {
                let Ok(upstream) = TcpStream::connect((Ipv4Addr::LOCALHOST, target_port)) else { continue };
                let source_port = Arc::new(AtomicU16::new(node_port));
                let requests =
                    (downstream.try_clone().unwrap(), upstream.try_clone().unwrap(), Direction::Request);
                for (from, to, direction) in [requests, (upstream, downstream, Direction::Response)] {
                    let route = Route { node_port, link, direction };
                    let network = network.clone();
                    let source_port = Arc::clone(&source_port);
                    thread::spawn(move || network.forward_bytes(from, to, route, &source_port));
                }
            }
        });
        port
    }

    fn wait_at_breakpoint(&self, route: Route, bytes: &[u8]) {
        let is_blocked = |breakpoint: &mut Option<BreakpointState>| {
            let matching_breakpoint = breakpoint.as_mut().filter(|breakpoint| {
                [route, Route { node_port: ANY_NODE, ..route }].contains(&breakpoint.route)
                    && String::from_utf8_lossy(bytes).contains(&breakpoint.pattern)
            });
            matching_breakpoint.map(|breakpoint| breakpoint.is_reached = true).is_some()
        };
        drop(self.0.breakpoint_removed.wait_while(self.0.breakpoint.lock().unwrap(), is_blocked));
    }

    fn forward_bytes(&self, mut from: TcpStream, mut to: TcpStream, route: Route, source_port: &AtomicU16) {
        let Route { node_port, link, .. } = route;
        let mut buffer = vec![0; 64 << 10];
        let _ = to.set_nodelay(true);
        loop {
            let byte_count = from.read(&mut buffer).unwrap_or(0);
            if let Some(port) = parse_source_port(&buffer[..byte_count.min(100)]) {
                source_port.store(port, Relaxed);
            }
            self.wait_at_breakpoint(route, &buffer[..byte_count]);
            let is_partitioned = |partitions: &mut Partitions| {
                [node_port, source_port.load(Relaxed)].iter().any(|&port| partitions.contains(&(port, link)))
            };
            drop(self.0.healed.wait_while(self.0.partitions.lock().unwrap(), is_partitioned));
            if byte_count == 0 || to.write_all(&buffer[..byte_count]).is_err() {
                let _ = to.shutdown(Shutdown::Both);
                return;
            }
        }
    }
}

/// Extracts the connecting node's client port from a request to import slots or to replicate, which is named `Follow`.
fn parse_source_port(bytes: &[u8]) -> Option<u16> {
    let text = String::from_utf8_lossy(bytes);
    let prefixes = [r#"{"Follow":{"address":"127.0.0.1:"#, r#"{"BeginImport":{"source":"127.0.0.1:"#];
    let (_, rest) = prefixes.iter().find_map(|prefix| text.split_once(prefix))?;
    rest.split_once('"')?.0.parse().ok()
}
