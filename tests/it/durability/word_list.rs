//! End-to-end tests on a real word list, with real clients.

use std::fs;
use std::io::{Seek, Write};
use std::process::Command;

use crate::support::assertions::assert_contains;
use crate::support::files::{create_temp_dir, get_test_path};
use crate::support::process::{capture_output, create_sepal_command};
use crate::support::resp::encode_arguments;
use crate::support::server::Server;

const WORD_LIST_PATH: &str = "/usr/share/dict/american-english-insane";
const ERROR_RATE: &str = "0.01";

#[test]
#[ignore = "needs redis-cli, redis-py and the wamerican-insane word list"]
fn a_piped_word_list_survives_kill_9_and_meets_the_error_rate() {
    let words = fs::read_to_string(WORD_LIST_PATH).unwrap();
    let word_count = words.lines().count();
    let mut pipeline = tempfile::tempfile().unwrap();
    let commands: Vec<_> =
        words.lines().flat_map(|word| encode_arguments(&["BF.ADD", "words", word])).collect();
    pipeline.write_all(&commands).unwrap();
    pipeline.rewind().unwrap();

    let dir = create_temp_dir();
    let server = Server::start(dir.path(), &[]);
    server.connect().assert_ok(&format!("BF.RESERVE words {ERROR_RATE} {word_count}"));
    let port = server.port.to_string();
    let report = capture_output(Command::new("redis-cli").args(["-p", &port, "--pipe"]).stdin(pipeline));
    assert_contains(&report, &format!("errors: 0, replies: {word_count}"));
    server.kill();

    let server = Server::start(dir.path(), &[]);
    let arguments = [&server.port.to_string(), "words", WORD_LIST_PATH, ERROR_RATE];
    print!(
        "{}",
        capture_output(Command::new("python3").arg(get_test_path("check_words.py")).args(arguments))
    );
}

#[test]
#[ignore = "needs redis-py and the wamerican-insane word list"]
fn a_loaded_hosts_file_survives_kill_9_and_meets_the_error_rate() {
    const SUFFIX: &str = ".example";
    let words = fs::read_to_string(WORD_LIST_PATH).unwrap();
    let mut hosts = String::from("# A blocklist\n127.0.0.1 localhost\n::1 ip6-localhost ip6-loopback\n\n");
    hosts.extend(words.lines().flat_map(|word| ["0.0.0.0 ", word, SUFFIX, "\n"]));
    let hosts_file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&hosts_file, hosts).unwrap();

    let data_directory = create_temp_dir();
    let server = Server::start(data_directory.path(), &[]);
    let url = format!("redis://127.0.0.1:{}", server.port);
    let arguments = ["load", "blocked", "--format", "hosts", "--error", ERROR_RATE, "--url", &url];
    let summary = capture_output(create_sepal_command().args(arguments).arg(hosts_file.path()));
    server.kill();
    assert_contains(&summary, &format!("Items loaded: {}.", words.lines().count()));

    let server = Server::start(data_directory.path(), &[]);
    let arguments = [&server.port.to_string(), "blocked", WORD_LIST_PATH, ERROR_RATE, "--suffix", SUFFIX];
    print!(
        "{}",
        capture_output(Command::new("python3").arg(get_test_path("check_words.py")).args(arguments))
    );
}
