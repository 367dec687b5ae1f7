//! The error statistics of `INFO`, and `CONFIG RESETSTAT`.

use crate::support::assertions::assert_contains;
use crate::support::http::fetch_metrics;
use crate::support::resp::encode_command;
use crate::support::scripts::{eval_script, run_transaction};
use crate::support::server::Server;

#[test]
fn errors_are_counted_by_code_wherever_they_are_in_a_reply() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    // The start-up check may have received `LOADING`.
    client.assert_ok("CONFIG RESETSTAT");
    client.assert_ok("CF.RESERVE k 100");
    client.assert_error("UNKNOWN", "ERR");
    assert!(run_transaction(&mut client, &["BF.ADD k a"])[0].has_error());
    assert!(eval_script(&mut client, "return redis.call('BF.ADD', 'k', 'a')").has_error());
    assert!(eval_script(&mut client, "return {{err = 'CUSTOM text'}, {err = 'a:b,c=d text'}}").has_error());
    client.send(&["BF.EXISTS k a", "BF.EXISTS k b", "INFO errorstats"].map(encode_command).concat());
    let [_, _, info] = [(); 3].map(|()| client.receive());
    assert_eq!(
        info.to_text(),
        "# Errorstats\r\nerrorstat_CUSTOM:count=1\r\nerrorstat_ERR:count=2\r\nerrorstat_WRONGTYPE:count=4\r\n"
    );
    assert_eq!(server.connect().get_info_number("total_error_replies"), 7);
}

#[test]
fn the_number_of_error_codes_is_limited() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    client.assert_ok("CONFIG RESETSTAT");
    for index in 0..200 {
        client.assert_error(&format!("EVAL return{{err='CODE{index}'}} 0"), "CODE");
    }
    assert_eq!(client.call("INFO errorstats").to_text().matches("errorstat_").count(), 128);
    assert_eq!(client.get_info_number("total_error_replies"), 200);
}

#[test]
fn resetstat_resets_info_and_leaves_the_metrics() {
    let server = Server::start_empty(&["--http-port", "auto"]);
    let mut client = server.connect();
    for _ in 0..3 {
        client.call("BF.EXISTS k a");
    }
    client.assert_error("BF.INFO k", "ERR");
    assert_eq!(client.get_info_number("keyspace_misses"), 4);
    client.assert_ok("CONFIG RESETSTAT");
    for field in ["total_connections_received", "total_error_replies", "keyspace_misses"] {
        assert_eq!(client.get_info_number(field), 0, "{field}");
    }
    client.call("BF.EXISTS k a");
    let info = client.call("INFO commandstats errorstats").to_text();
    assert_contains(&info, "cmdstat_bf.exists:calls=1,");
    assert!(!info.contains("bf.info") && !info.contains("errorstat_"), "{info}");
    assert_contains(&fetch_metrics(&server), "sepal_commands_total{command=\"bf.exists\"} 4");
}
