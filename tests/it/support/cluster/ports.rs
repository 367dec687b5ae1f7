//! Port allocation for nodes and etcd members.

use std::net::{Ipv4Addr, TcpListener};
use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::Relaxed;

/// Returns an unused port below the ephemeral range, so that no other socket takes it while its node is down.
pub fn allocate_port() -> u16 {
    static NEXT_OFFSET: AtomicU16 = AtomicU16::new(0);
    let candidates = std::iter::repeat_with(|| {
        12_000 + ((std::process::id() % 50) as u16 * 400 + NEXT_OFFSET.fetch_add(1, Relaxed)) % 20_000
    });
    candidates.take(400).find(|&port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok()).unwrap()
}
