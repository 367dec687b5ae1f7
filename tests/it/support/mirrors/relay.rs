//! A loopback relay between one mirror and a server, whose port can change.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;

#[derive(Default)]
struct RelayState {
    target_port: u16,
    is_blocked: bool,
    sockets: Vec<TcpStream>,
}

#[derive(Clone)]
pub struct Relay {
    pub port: u16,
    shared: Arc<(Mutex<RelayState>, Condvar)>,
}

impl Relay {
    pub fn start(target_port: u16) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let relay = Self { port: listener.local_addr().unwrap().port(), shared: Arc::default() };
        relay.set_target_port(target_port);
        let acceptor = relay.clone();
        thread::spawn(move || {
            listener.incoming().flatten().for_each(|socket| acceptor.accept_socket(socket));
        });
        relay
    }

    pub fn set_target_port(&self, target_port: u16) {
        self.shared.0.lock().unwrap().target_port = target_port;
    }

    /// A blocked relay holds back all bytes, and neither end notices.
    pub fn set_blocked(&self, is_blocked: bool) {
        self.shared.0.lock().unwrap().is_blocked = is_blocked;
        self.shared.1.notify_all();
    }

    pub fn close_connections(&self) {
        for socket in self.shared.0.lock().unwrap().sockets.drain(..) {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }

    fn accept_socket(&self, downstream: TcpStream) {
        let mut state = self.shared.0.lock().unwrap();
        let Ok(upstream) = TcpStream::connect((Ipv4Addr::LOCALHOST, state.target_port)) else { return };
        for (from, to) in [(&downstream, &upstream), (&upstream, &downstream)] {
            let (relay, from, to) = (self.clone(), from.try_clone().unwrap(), to.try_clone().unwrap());
            thread::spawn(move || relay.forward_bytes(from, to));
        }
        state.sockets.extend([downstream, upstream]);
    }

    fn forward_bytes(&self, mut from: TcpStream, mut to: TcpStream) {
        let mut buffer = vec![0; 64 << 10];
        let _ = to.set_nodelay(true);
        let (state, unblocked) = &*self.shared;
        let mut is_open = true;
        while is_open {
            let byte_count = from.read(&mut buffer).unwrap_or(0);
            drop(unblocked.wait_while(state.lock().unwrap(), |state| state.is_blocked));
            is_open = byte_count > 0 && to.write_all(&buffer[..byte_count]).is_ok();
        }
        let _ = to.shutdown(Shutdown::Write);
    }
}
