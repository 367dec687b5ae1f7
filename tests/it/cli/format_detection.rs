//! `load` and `rebuild` reject structured input without its format flag, and accept every plain list.

use std::process::Command;

use crate::support::blocklists::{ADBLOCK_LIST, HOSTS_FILE};
use crate::support::cli::{CliProcess, create_cli_command, run_with_input};
use crate::support::files::create_temp_file;
use crate::support::items::{generate_items, join_lines};
use crate::support::server::Server;
use crate::support::wait::wait_until;

const HASH: &str = "5BAA61E4C9B93F3F0682250B6CF8331B7EE68FD8";
const HASH_COUNTS: &str =
    "5BAA61E4C9B93F3F0682250B6CF8331B7EE68FD8:9545824\r\n7C4A8D09CA3762AF61E59520943DC26494F8941B:3\r\n";

/// Each entry is an input, the flag that its error suggests, the flags that parse it, and one of its items.
const STRUCTURED_INPUTS: [(&str, &str, &str, &str); 17] = [
    ("# list\n0.0.0.0 ads.example\n", "--format hosts", "--format hosts", "ads.example"),
    ("127.0.0.1\tads.example\n", "--format hosts", "--format hosts", "ads.example"),
    ("ads.example # a tracker\n", "--format hosts", "--format hosts", "ads.example"),
    (HOSTS_FILE, "--format hosts", "--format hosts", "b_c.example"),
    ("! list\n||ads.example^\n", "--format adblock", "--format adblock", "ads.example"),
    (ADBLOCK_LIST, "--format adblock", "--format adblock", "ads.example"),
    ("{\"id\":\"u1\"}\n", "--format jsonl --field", "--format jsonl --field id", "u1"),
    (HASH_COUNTS, "--column 1 --delimiter :", "--column 1 --delimiter :", HASH),
    ("u1\tAlice\n", "--column", "--column 1", "u1"),
    ("id,name\nu1,Alice\n", "--column", "--column id", "u1"),
    ("Users\nid;name\nu1;Alice\nu2;Bob\n", "--column", "--column id --skip 1", "u1"),
    ("1|Alice\n2|Bob\n", "--column", "--column 2", "Bob"),
    ("u1, Alice\nu2, Bob\n", "--column", "--column 1", "u2"),
    ("name, city\nAlice, Paris\nBob, Rome\n", "--column", "--column name", "Bob"),
    ("url,n\nhttp://a.example/,1\nhttp://b.example/,2\n", "--column", "--column url", "http://b.example/"),
    ("http://a.example,1\nhttp://b.example,2\n", "--column", "--column 1", "http://b.example"),
    ("192.0.2.0/24 ; SBL1\n198.51.100.0/24 ; SBL2\n", "--column", "--column 1 --trim", "192.0.2.0/24"),
];

#[test]
fn structured_input_is_rejected_before_any_write_and_parsed_with_its_flags() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    let plain_file = create_temp_file("plain\n");
    client.call("BF.INSERT existing ERROR 1e-9 ITEMS old");
    for (input, suggested_flag, flags, item) in STRUCTURED_INPUTS {
        let file = create_temp_file(input);
        for arguments in ["load new", "load new --capacity 100", "load existing", "rebuild existing"] {
            run_with_input(create_cli_command(&server, arguments).arg("-"), input)
                .assert_failure(suggested_flag);
            run_with_input(create_cli_command(&server, arguments).args([plain_file.path(), file.path()]), "")
                .assert_failure(suggested_flag);
        }
        client.assert_reply("DBSIZE", ":1\r\n");
        client.assert_reply("BF.MEXISTS existing old plain", "*2\r\n:1\r\n:0\r\n");
        assert_eq!(client.get_cardinality("existing"), 1);

        for name in ["load", "rebuild"] {
            run_with_input(
                &mut create_cli_command(&server, &format!("{name} new - --error 1e-9 {flags}")),
                input,
            )
            .assert_success("");
            client.assert_reply(&format!("BF.EXISTS new {item}"), ":1\r\n");
            client.call("DEL new");
        }
    }
}

#[test]
fn hashes_with_counts_need_the_delimiter_as_well_as_the_column() {
    let server = Server::start_empty(&[]);
    for arguments in ["load f --column 1", "load f --column 1 --capacity 100", "rebuild f - --column 1"] {
        run_with_input(&mut create_cli_command(&server, arguments), HASH_COUNTS)
            .assert_failure("--column 1 --delimiter :");
    }
    server.connect().assert_reply("DBSIZE", ":0\r\n");
}

#[test]
fn plain_lists_load_without_a_flag() {
    let server = Server::start_empty(&[]);
    for list in [
        "https://maps.example/@52.5,13.4,9z\nhttps://maps.example/@48.8,2.3,9z\n",
        "http://a.example:8080/x;id=1\nhttp://b.example?q=a|b;c\nwww.c.example/a;b\n/a;b\n",
        "apple\naardvark's\nZürich\n",
        "a@example.com\nBob Smith <b@example.com>\n",
        "2001:db8::1\n::1\nfe80::1:2\n2001:0db8:0000:0000:0000:0000:0000:0001\n",
        "192.0.2.1\n192.0.2.2:8080\n192.0.2.0/24\n",
        "123e4567-e89b-12d3-a456-426614174000\n{123e4567-e89b-12d3-a456-426614174001}\n{ABC}\n",
        "Ada Lovelace\nMartin Luther King, Jr.\n",
        "Lovelace, Ada\nHopper, Grace\n",
        "Mozilla/5.0 (X11; Linux x86_64) (KHTML, like Gecko)\nMozilla/5.0 (Windows NT 10.0; Win64; x64)\n",
        "user:1\nuser:2\n00:11:22:33:44:55\n",
        "5baa61e4c9b93f3f0682250b6cf8331b7ee68fd8\n",
        "#rust\n#redis\n!important\n",
        "password\na,b\n123456\nc,d\nqwerty\n",
        "one,line\n",
    ] {
        run_with_input(&mut create_cli_command(&server, "load f --error 1e-9"), list).assert_success("");
        assert_eq!(
            run_with_input(&mut create_cli_command(&server, "check f"), list).assert_success(""),
            list
        );
        server.connect().call("DEL f");
    }
}

#[test]
fn complete_lines_are_used_on_request_and_by_check_and_dedupe() {
    let server = Server::start_empty(&[]);
    let input = "0.0.0.0 a.example\n0.0.0.0 b.example\n";
    for arguments in ["load a --format lines", "load b --verbatim", "rebuild c - --format lines"] {
        run_with_input(&mut create_cli_command(&server, arguments), input).assert_success("Items loaded: 2.");
    }
    for arguments in ["check a", "check b", "check c", "dedupe d"] {
        assert_eq!(
            run_with_input(&mut create_cli_command(&server, arguments), input).assert_success(""),
            input
        );
    }
}

#[test]
fn a_long_comment_header_does_not_hide_the_format() {
    let server = Server::start_empty(&[]);
    let input = join_lines(&generate_items("# comment ", 0..5000)) + "0.0.0.0 ads.example\n";
    run_with_input(&mut create_cli_command(&server, "load f --capacity 100"), input)
        .assert_failure("line 5001");
    server.connect().assert_reply("DBSIZE", ":0\r\n");
}

#[test]
fn a_slow_pipe_streams_and_is_still_checked() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    let mut load = CliProcess::start(&mut create_cli_command(&server, "load f --capacity 100"));
    load.write("# list\n");
    wait_until("the first line to be added", || client.get_cardinality("f") == 1);
    load.write("0.0.0.0 ads.example\n");
    load.wait_for_exit().assert_failure("line 2: \"0.0.0.0 ads.example\" looks like a hosts file");
}

#[test]
fn format_detection_loses_no_item_of_a_stream() {
    let server = Server::start_empty(&[]);
    let all_items = generate_items("item-", 0..30_000);
    run_with_input(&mut create_cli_command(&server, "load pipe --capacity 30000"), join_lines(&all_items))
        .assert_success("loaded: 30000.");
    server.connect().assert_contains_all("pipe", &all_items);

    let file = create_temp_file(join_lines(&all_items));
    let redirect = |command: &mut Command| _ = command.stdin(file.reopen().unwrap());
    CliProcess::start_with(&mut create_cli_command(&server, "load redirected --capacity 30000"), redirect)
        .finish()
        .assert_success("loaded: 30000.");
}
