//! `EVAL_RO` and `EVALSHA_RO`.

use crate::support::assertions::assert_contains;
use crate::support::scripts::run_transaction;
use crate::support::server::Server;

const WRITE_ERROR: &str = "ERR Write commands are not allowed from read-only scripts.";
const ADD_SCRIPT: &str = "return(redis.call('BF.ADD',KEYS[1],ARGV[1]))";

#[test]
fn a_read_only_script_can_read_but_not_write() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    client.assert_reply("BF.ADD k a", ":1\r\n");
    for (script, is_write) in [
        ("return redis.call('BF.EXISTS', KEYS[1], 'a')", false),
        ("return redis.call('BF.ADD', KEYS[1], 'b')", true),
        ("local count = redis.call('DEL', KEYS[1]) return count", true),
        ("return redis.pcall('FLUSHALL')", true),
    ] {
        let digest = client.call_bytes(&[b"SCRIPT", b"LOAD", script.as_bytes()]).to_text();
        for (command, argument) in [("EVAL_RO", script), ("EVALSHA_RO", &digest)] {
            let reply = client.call_bytes(&[command.as_bytes(), argument.as_bytes(), b"1", b"k"]);
            if is_write {
                assert_contains(&reply.to_error(), WRITE_ERROR);
            } else {
                assert_eq!(reply.as_integer(), 1);
            }
        }
    }
    client.assert_reply("BF.CARD k", ":1\r\n");
    client.assert_error(&format!("EVALSHA_RO {} 0", "0".repeat(40)), "NOSCRIPT");
    client.assert_reply(&format!("EVAL {ADD_SCRIPT} 1 k b"), ":1\r\n");
}

#[test]
fn a_read_only_script_does_not_restrict_the_rest_of_its_transaction() {
    let server = Server::start_empty(&[]);
    let replies = run_transaction(
        &mut server.connect(),
        &[&format!("EVAL_RO {ADD_SCRIPT} 1 k a"), &format!("EVAL {ADD_SCRIPT} 1 k a"), "BF.ADD other a"],
    );
    assert_contains(&replies[0].to_error(), WRITE_ERROR);
    assert_eq!([replies[1].as_integer(), replies[2].as_integer()], [1, 1]);
}
