//! Request framing, pipelining, malformed input and shutdown.

use rustix::process::Signal;

use crate::support::environment::create_seeded_rng;
use crate::support::files::create_temp_dir;
use crate::support::items::generate_items;
use crate::support::resp::{encode_arguments, encode_command};
use crate::support::server::Server;
use crate::support::wait::wait_until;

#[test]
fn inline_commands_work_with_quotes_and_blank_lines() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    client.send(b"PING\r\n\r\n  BF.ADD  k \"two words\"\nECHO \"a\\x41\\n\"\r\n");
    for reply in ["+PONG\r\n", ":1\r\n", "$3\r\naA\n\r\n"] {
        assert_eq!(client.receive_raw(), reply);
    }
    assert_eq!(client.call_bytes(&[b"BF.EXISTS", b"k", b"two words"]).as_integer(), 1);
}

#[test]
fn a_request_may_be_split_anywhere() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    for bytes in [encode_command("ECHO sepal"), b"ECHO sepal\r\n".to_vec()] {
        for (head, tail) in (1..bytes.len()).map(|split_index| bytes.split_at(split_index)) {
            // The reply to `PING` shows that the server has read `head` without `tail`.
            client.send(&[b"PING\r\n", head].concat());
            assert_eq!(client.receive_raw(), "+PONG\r\n");
            client.send(tail);
            assert_eq!(client.receive_raw(), "$5\r\nsepal\r\n");
        }
    }
}

#[test]
fn malformed_framing_returns_an_error_and_closes_the_connection() {
    let server = Server::start_empty(&[]);
    let oversized_line = "x".repeat(70_000);
    for malformed in [
        "*x\r\n",
        "*99999999999\r\n",
        "*1\r\n:1\r\n",
        "*1\r\n$-5\r\n",
        "*1\r\n$99999999999\r\n",
        "*1\r\n$2\r\nPING\r\n",
        "ECHO \"unbalanced\r\n",
        &oversized_line,
    ] {
        let mut client = server.connect();
        client.send(format!("PING\r\n{malformed}").as_bytes());
        assert_eq!(client.receive_raw(), "+PONG\r\n");
        assert!(client.receive().to_error().starts_with("ERR Protocol error"), "{malformed:.30}");
        client.assert_closed();
    }
    server.connect().assert_reply("PING", "+PONG\r\n");
}

#[test]
fn a_million_commands_may_be_written_before_any_reply_is_read() {
    const ADD_COUNT: usize = 500_000;
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    client.assert_ok("BF.RESERVE k 1e-15 500000");
    let mut pipeline = Vec::new();
    // The echoes verify the reply order, and produce more output than the socket buffers hold.
    for item in (0..ADD_COUNT).map(|number| format!("{number:032}")) {
        pipeline.extend(encode_arguments(&["BF.ADD", "k", &item]));
        pipeline.extend(encode_arguments(&["ECHO", &item]));
    }
    client.send(&pipeline);
    for number in 0..ADD_COUNT {
        assert_eq!(client.receive_raw(), ":1\r\n");
        assert_eq!(client.receive_raw(), format!("$32\r\n{number:032}\r\n"));
    }
    assert_eq!(client.get_cardinality("k"), ADD_COUNT);
}

#[test]
fn random_arguments_get_one_reply_each_and_never_crash_the_server() {
    const COMMANDS: &str = "BF.RESERVE BF.ADD BF.MADD BF.INSERT BF.EXISTS BF.MEXISTS BF.CARD BF.INFO BF.DEBUG \
        BF.STATS BF.RESET PING ECHO RESET SELECT INFO TIME DEL UNLINK EXISTS TYPE DBSIZE RENAME RENAMENX COPY \
        KEYS SCAN EXPIRE PEXPIRE EXPIREAT PEXPIREAT TTL PTTL EXPIRETIME PEXPIRETIME PERSIST MULTI EXEC DISCARD \
        WATCH UNWATCH CONFIG LASTSAVE HELLO FLUSHDB NONSENSE";
    const COMMAND_PREFIXES: &str = "BF.RESERVE,a,0.01,10 BF.RESERVE,b,1e-9 BF.RESERVE,c BF.INSERT,a BF.INSERT,b,CAPACITY \
        BF.INSERT,c,ERROR BF.MADD,a BF.MADD,b EXPIRE,a PEXPIREAT,b EXPIREAT,c COPY,a,b SCAN,0 CONFIG,GET";
    // The list omits 3, because `HELLO 3` would switch the connection to RESP3.
    const ARGUMENTS: &str = "a b c a b c 0 1 2 -1 15 100 32768 65536 4294967296 1099511627776 9223372036854775807 \
        -9223372036854775808 18446744073709551615 9223372036854775 0.5 0.999999999 1e-24 1e-320 1e309 nan inf \
        EXPANSION NONSCALING NX XX GT LT EX SEED CLASSIC CAPACITY ERROR ITEMS NOCREATE SIZE MATCH COUNT TYPE DB \
        REPLACE GET AUTH SETNAME * [ [^ [a- \\ *a*a*a*b";
    let mut rng = create_seeded_rng();
    let dir = create_temp_dir();
    let server = Server::start(dir.path(), &["--maxmemory", "16mb"]);
    let mut client = server.connect();
    let prefixes: Vec<_> = COMMANDS.split(' ').chain(COMMAND_PREFIXES.split(' ')).collect();
    let argument_pool: Vec<_> = ARGUMENTS.split(' ').collect();
    for batch in 0..400 {
        for _ in 0..100 {
            let mut arguments: Vec<Vec<u8>> =
                rng.choice(&prefixes).unwrap().split(',').map(Vec::from).collect();
            for _ in 0..rng.choice([0, 0, 1, 1, 1, 2, 2, 3, 4, 7]).unwrap() {
                arguments.push(match rng.usize(..20) {
                    0 => (0..rng.usize(..20)).map(|_| rng.u8(..)).collect(),
                    _ => Vec::from(*rng.choice(&argument_pool).unwrap()),
                });
            }
            client.send(&encode_arguments(&arguments));
        }
        for _ in 0..100 {
            client.receive();
        }
        client.assert_reply("RESET", "+RESET\r\n");
        assert_eq!(client.call(&format!("ECHO {batch}")).to_text(), batch.to_string());
    }
    // The log that the random commands produced must replay.
    server.kill();
    Server::start(dir.path(), &[]).stop();
}

#[test]
fn quit_replies_and_ignores_later_commands() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    client.send(b"QUIT\r\nBF.ADD k a\r\n");
    assert_eq!(client.receive_raw(), "+OK\r\n");
    client.assert_closed();
    server.connect().assert_reply("DBSIZE", ":0\r\n");
}

#[test]
fn a_signal_flushes_pending_replies_and_exits_cleanly() {
    const ECHO_COUNT: usize = 200;
    let text = "x".repeat(100_000);
    for signal in [Signal::TERM, Signal::INT] {
        let dir = create_temp_dir();
        let server = Server::start(dir.path(), &[]);
        let mut client = server.connect();
        let mut idle_client = server.connect();
        // When the signal arrives, more replies are pending than the socket buffers hold.
        client.send(
            &[encode_arguments(&["ECHO", &text]).repeat(ECHO_COUNT), encode_command("BF.ADD k a")].concat(),
        );
        wait_until("the pipeline to have run", || idle_client.get_cardinality("k") == 1);
        server.send_signal(signal);
        for _ in 0..ECHO_COUNT {
            assert!(client.receive().to_text() == text, "the echo differs");
        }
        assert_eq!(client.receive_raw(), ":1\r\n");
        client.assert_closed();
        idle_client.assert_closed();
        drop((client, idle_client));
        server.assert_clean_exit();
        Server::start(dir.path(), &[]).connect().assert_reply("BF.EXISTS k a", ":1\r\n");
    }
}

#[test]
fn a_client_that_never_reads_cannot_prevent_a_shutdown() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    client.send(
        &[encode_command("BF.ADD k a"), encode_arguments(&["ECHO", &"x".repeat(100_000)]).repeat(200)]
            .concat(),
    );
    let mut observer = server.connect();
    wait_until("the pipeline to start", || observer.get_cardinality("k") == 1);
    server.stop();
}

#[test]
fn shutdown_closes_without_a_reply_and_keeps_the_data() {
    let dir = create_temp_dir();
    let members = generate_items("member-", 0..1000);
    let server = Server::start(dir.path(), &[]);
    let mut client = server.connect();
    client.add_items("k", &members);
    client.call("SHUTDOWN LATER").to_error();
    assert_eq!(client.try_call("SHUTDOWN"), None);
    drop(client);
    server.assert_clean_exit();
    Server::start(dir.path(), &[]).connect().assert_contains_all("k", &members);
}
