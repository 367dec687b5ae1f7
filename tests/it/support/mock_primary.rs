//! A mock of a Redis primary with RedisBloom, which sends a given snapshot and stream to a replica.
//!
//! A Sepal server holds the primary's data, and answers every command that does not concern replication.

use std::io::Write;
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::thread;

use parking_lot::Mutex;
use redis_protocol::resp2::encode::encode;
use redis_protocol::resp2::types::{OwnedFrame as Frame, Resp2Frame};

use super::client::Client;
use super::mock_server::bind_listener;
use super::rdb::{build_rdb_file, migrate_bytes};
use super::resp::{Reply, encode_arguments, encode_command};
use super::server::Server;
use super::wait::wait_until;

pub struct MockPrimary {
    pub port: u16,
    pub data: Server,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    snapshot: Vec<u8>,
    stream: Vec<u8>,
    settings: Vec<&'static str>,
    eviction_count: usize,
    replica: Option<TcpStream>,
    acknowledged_offset: Option<usize>,
    /// Replaces the reply to `PSYNC`.
    sync_reply: Option<&'static str>,
    /// The link breaks if a new connection would get more of the stream than this.
    max_link_bytes: Option<usize>,
}

impl MockPrimary {
    pub fn start_empty() -> Self {
        Self::start(build_rdb_file(b""), &build_rdb_file(b""), &["bf-initial-size", "100"])
    }

    /// `data` is the RDB file that lookups see. `settings` alternates names and values.
    pub fn start(snapshot: Vec<u8>, data: &[u8], settings: &[&'static str]) -> Self {
        let server = Server::start_empty(&["--appendonly", "no", "--bf-default-kind", "classic"]);
        migrate_bytes(&server, data, "--match *").assert_success("");
        let state = Arc::new(Mutex::new(State { snapshot, settings: settings.into(), ..State::default() }));
        let (listener, port) = bind_listener();
        let shared_state = Arc::clone(&state);
        let data_port = server.port;
        thread::spawn(move || {
            for socket in listener.incoming() {
                let state = Arc::clone(&shared_state);
                thread::spawn(move || serve_connection(socket.ok()?, data_port, &state));
            }
        });
        Self { port, data: server, state }
    }

    /// Runs `commands` in database 0, and replicates them.
    pub fn write(&self, commands: &[&str]) {
        let mut client = self.data.connect();
        for command in commands {
            client.call(command);
        }
        self.append_to_stream(
            &commands.iter().flat_map(|command| encode_command(command)).collect::<Vec<_>>(),
        );
    }

    /// Like [`Self::write`], and waits until the replica has acknowledged the commands.
    pub fn write_and_wait(&self, commands: &[&str]) {
        self.write(commands);
        self.wait_for_acknowledgement();
    }

    pub fn append_to_stream(&self, bytes: &[u8]) {
        let mut state = self.state.lock();
        state.stream.extend(bytes);
        if let Some(replica) = &mut state.replica {
            // A replica that has exited is noticed by the test.
            let _ = replica.write_all(bytes);
        }
    }

    pub fn wait_for_acknowledgement(&self) {
        wait_until("the replica to acknowledge the stream", || {
            let state = self.state.lock();
            state.acknowledged_offset == Some(state.stream.len())
        });
    }

    /// Waits until a replica is connected, and disconnects it.
    pub fn drop_link(&self) {
        wait_until("a replica", || self.state.lock().replica.is_some());
        self.state.lock().replica.take().unwrap().shutdown(Shutdown::Both).unwrap();
    }

    pub fn evict_key(&self, key: &str) {
        self.state.lock().eviction_count += 1;
        self.write_and_wait(&[&format!("DEL {key}")]);
    }

    pub fn limit_link_bytes(&self, max_bytes: usize) {
        self.state.lock().max_link_bytes = Some(max_bytes);
    }

    pub fn set_sync_reply(&self, reply: &'static str) {
        self.state.lock().sync_reply = Some(reply);
    }
}

fn serve_connection(mut socket: TcpStream, data_port: u16, state: &Mutex<State>) -> Option<()> {
    socket.set_nodelay(true).ok()?;
    let mut requests = Client::from_stream(socket.try_clone().ok()?);
    let mut data = Client::connect(data_port);
    let mut transaction: Option<Vec<Frame>> = None;
    loop {
        let arguments = requests.try_receive()?.to_array();
        let words: Vec<_> = arguments.iter().map(Reply::to_text).collect();
        let mut state = state.lock();
        let reply = match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            ["PSYNC", _, offset] => {
                let next_offset = offset.parse::<usize>().ok();
                let unsent = &state.stream[next_offset.unwrap_or(1) - 1..];
                let sent = &unsent[..unsent.len().min(state.max_link_bytes.unwrap_or(usize::MAX))];
                socket.write_all(&[&state.encode_sync_reply(next_offset.is_some()), sent].concat()).ok()?;
                if sent.len() < unsent.len() {
                    socket.shutdown(Shutdown::Write).ok()?;
                }
                state.replica = socket.try_clone().ok();
                continue;
            }
            ["REPLCONF", "ACK", offset] => {
                state.acknowledged_offset = offset.parse().ok();
                continue;
            }
            ["REPLCONF", ..] => Frame::SimpleString("OK".into()),
            ["MULTI"] => {
                transaction = Some(Vec::new());
                socket.write_all(b"+OK\r\n").ok()?;
                continue;
            }
            ["EXEC"] => Frame::Array(transaction.take()?),
            ["INFO", "default" | "replication" | "stats" | "memory"] => Frame::BulkString(
                format!(
                    "role:master\r\nmaster_repl_offset:{}\r\nevicted_keys:{}\r\n",
                    state.stream.len(),
                    state.eviction_count
                )
                .into(),
            ),
            ["CONFIG", "GET", "bf-*", ..] => {
                Frame::Array(state.settings.iter().map(|&word| Frame::BulkString(word.into())).collect())
            }
            _ => {
                data.try_call_encoded(&encode_arguments(
                    &arguments.iter().map(Reply::as_bytes).collect::<Vec<_>>(),
                ))?
                .0
            }
        };
        let reply = match &mut transaction {
            Some(replies) => {
                replies.push(reply);
                Frame::SimpleString("QUEUED".into())
            }
            None => reply,
        };
        let mut bytes = vec![0; reply.encode_len(false)];
        encode(&mut bytes, &reply, false).unwrap();
        socket.write_all(&bytes).ok()?;
    }
}

impl State {
    fn encode_sync_reply(&self, is_resuming: bool) -> Vec<u8> {
        match self.sync_reply {
            Some(reply) => format!("{reply}\r\n").into(),
            None if is_resuming => b"+CONTINUE\r\n".into(),
            None => {
                let header = format!("\n+FULLRESYNC id 0\r\n\n\n${}\r\n", self.snapshot.len());
                [header.as_bytes(), &self.snapshot].concat()
            }
        }
    }
}
