//! `SCRIPT KILL` from a connection on another event loop.

use crate::support::assertions::assert_contains;
use crate::support::resp::encode_arguments;
use crate::support::scripts::{assert_script_reply, start_server_with_two_loops};
use crate::support::wait::wait_until;

#[test]
fn a_script_that_has_not_written_is_killed_even_if_it_catches_the_error() {
    let (_server, mut script_client, mut killer) = start_server_with_two_loops();
    for script in [
        "redis.call('BF.EXISTS', 'k', 'a') while true do end",
        "while pcall(redis.call, 'PING') do end pcall(redis.call, 'BF.ADD', 'k', 'a') return 1",
    ] {
        killer.assert_error("SCRIPT KILL", "NOTBUSY");
        script_client.send(&encode_arguments(&["EVAL", script, "0"]));
        wait_until("the kill to succeed", || !killer.call("SCRIPT KILL").has_error());
        assert_contains(&script_client.receive().to_error(), "killed by user with SCRIPT KILL");
        assert_script_reply(&mut script_client, "return redis.call('EXISTS', 'k') + 10", ":10\r\n");
    }
}

#[test]
fn a_script_that_has_written_is_not_killed() {
    let (_server, mut script_client, mut killer) = start_server_with_two_loops();
    let script = "redis.call('BF.ADD', 'k', 'a')
                  local end_time = redis.call('TIME')[1] + 3
                  while tonumber(redis.call('TIME')[1]) < end_time do end
                  return 7";
    script_client.send(&encode_arguments(&["EVAL", script, "0"]));
    // A kill before the write would succeed. Unlike the other sections, this one waits for no lock of the script.
    wait_until("the write", || killer.call("INFO commandstats").to_text().contains("cmdstat_bf.add"));
    killer.assert_error("SCRIPT KILL", "UNKILLABLE");
    assert_eq!(script_client.receive().as_integer(), 7);
}
