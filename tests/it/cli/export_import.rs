//! `export`, `import` and `check --file`, and the library's access to the same files.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread;

use rustix::process::Signal;
use sepal::filter::{Filter, Options};

use crate::support::cli::{CliProcess, CliResult, create_cli_command, run_with_input};
use crate::support::files::{create_temp_dir, create_temp_file, list_files};
use crate::support::items::{generate_items, join_lines};
use crate::support::process::create_sepal_command;
use crate::support::server::Server;
use crate::support::wait::wait_until;

fn run_with_file(server: &Server, arguments: &str, path: &Path) -> CliResult {
    run_with_input(create_cli_command(server, arguments).arg(path), "")
}

fn create_check_command(path: &Path) -> Command {
    let mut command = create_sepal_command();
    command.args(["check", "--file"]).arg(path);
    command
}

/// Returns the file contents of a filter that spans several chunks and contains the item `new`.
fn serialize_large_filter() -> Vec<u8> {
    let mut filter = Filter::new(&Options::new(2_000_000, 0.01)).unwrap();
    let mut bytes = Vec::new();
    filter.insert("new").unwrap();
    filter.write_to(&mut bytes).unwrap();
    bytes
}

#[test]
fn every_kind_returns_the_same_results_from_its_file_and_from_another_server() {
    let source = Server::start_empty(&[]);
    let target = Server::start_empty(&[]);
    let dir = create_temp_dir();
    let path = dir.path().join("f");
    let members = join_lines(&generate_items("", 0..3000));
    let probes = join_lines(&generate_items("", 0..20_000));
    for reserve in [
        "BF.RESERVE f 0.01 2000000",
        "BF.RESERVE f 0.01 500 CLASSIC",
        "BF.RESERVE f 0.01 500 COUNTING",
        "BF.RESERVE f 0.01 500 DELETABLE",
        "BF.RESERVE f 0.01 500 WINDOW 3600",
        "CF.RESERVE f 500",
    ] {
        source.connect().call("DEL f");
        source.connect().assert_ok(reserve);
        run_with_input(&mut create_cli_command(&source, "load f"), &members).assert_success("");
        let expected_output =
            run_with_input(&mut create_cli_command(&source, "check f"), &probes).assert_success("");
        assert!(expected_output.starts_with(&members), "{reserve}");

        run_with_file(&source, "export f", &path).assert_success("Exported");
        assert!(
            run_with_input(&mut create_check_command(&path), &probes).assert_success("") == expected_output,
            "{reserve}"
        );
        run_with_file(&target, "import g --replace", &path).assert_success("Imported");
        assert!(
            run_with_input(&mut create_cli_command(&target, "check g"), &probes).assert_success("")
                == expected_output,
            "{reserve}"
        );

        let mut rewritten = Vec::new();
        Filter::read_from(File::open(&path).unwrap()).unwrap().write_to(&mut rewritten).unwrap();
        assert!(
            run_with_input(&mut create_check_command(create_temp_file(rewritten).path()), &probes)
                .assert_success("")
                == expected_output,
            "{reserve}"
        );
    }
    target.connect().assert_reply("KEYS *", "*1\r\n$1\r\ng\r\n");
    target.connect().assert_reply("TTL g", ":-1\r\n");
    assert_eq!(list_files(dir.path()), [path]);
}

#[test]
fn check_with_a_filter_file_treats_every_argument_as_input() {
    let filter = create_temp_file(serialize_large_filter());
    let first = create_temp_file("a\nnew\n");
    let second = create_temp_file("b\n");
    let mut check = create_check_command(filter.path());
    assert_eq!(
        run_with_input(check.arg("--absent").args([first.path(), second.path()]), "c\n").assert_success(""),
        "a\nb\n"
    );
}

#[test]
fn an_invalid_file_or_an_existing_key_changes_nothing() {
    let server = Server::start_empty(&[]);
    let file_bytes = serialize_large_filter();
    let mut client = server.connect();
    client.call("BF.ADD f old");
    let replace_byte =
        |offset: usize, byte| [&file_bytes[..offset], &[byte], &file_bytes[offset + 1..]].concat();
    for (bytes, message) in [
        (b"old\nnew\n".to_vec(), "it is not a filter that Sepal exported"),
        (replace_byte(8, 3), "format version 3"),
        (file_bytes[..1_500_000].to_vec(), "cut short at byte 1500000"),
        (file_bytes[..file_bytes.len() - 16].to_vec(), "cut short"),
        (replace_byte(1_500_000, 0xff), "is damaged"),
    ] {
        let file = create_temp_file(bytes);
        run_with_file(&server, "import f --replace", file.path()).assert_failure(message);
        assert_eq!(
            run_with_input(create_check_command(file.path()).arg("--absent"), "a\n").assert_failure(message),
            ""
        );
    }
    run_with_file(&server, "import f", create_temp_file(&file_bytes).path()).assert_failure("--replace");
    client.assert_reply("BF.MEXISTS f old new", "*2\r\n:1\r\n:0\r\n");
    client.assert_reply("DBSIZE", ":1\r\n");
}

#[test]
fn the_old_filter_serves_lookups_during_an_import_and_after_an_interrupted_one() {
    let server = Server::start_empty(&[]);
    let file_bytes = serialize_large_filter();
    let mut client = server.connect();
    client.call("BF.ADD f old");
    let mut import = CliProcess::start(&mut create_cli_command(&server, "import f --replace /dev/stdin"));
    // A duplicate descriptor keeps standard input open.
    let stdin_handle = rustix::io::dup(import.child.stdin.as_ref().unwrap()).unwrap();
    import.write_in_background(&file_bytes[..file_bytes.len() / 2]);
    wait_until("the first chunk", || client.call("DBSIZE").as_integer() == 2);
    client.assert_reply("BF.MEXISTS f old new", "*2\r\n:1\r\n:0\r\n");
    import.send_signal(Signal::INT);
    drop(stdin_handle);
    import.wait_for_exit().assert_failure("cannot import");
    client.assert_reply("KEYS *", "*1\r\n$1\r\nf\r\n");
    client.assert_reply("BF.EXISTS f old", ":1\r\n");
}

#[test]
fn a_failed_export_leaves_the_old_file() {
    let server = Server::start_empty(&[]);
    let dir = create_temp_dir();
    let mut client = server.connect();
    let path = dir.path().join("f");
    fs::write(&path, "old").unwrap();
    run_with_file(&server, "export f", &path).assert_failure("there is no filter \"f\"");
    client.call("BF.ADD f a");
    run_with_file(&server, "export f", dir.path()).assert_failure("not a regular file");
    let header = client.call("BF.SCANDUMP f 0").to_array();
    client.call_bytes(&[b"BF.LOADCHUNK", b"half", b"1", header[1].as_bytes()]);
    run_with_file(&server, "export half", &path).assert_failure("cannot export");
    assert_eq!(fs::read(&path).unwrap(), b"old");
    assert_eq!(list_files(dir.path()), [path]);
}

#[test]
fn an_export_during_writes_contains_every_earlier_item() {
    const MAX_ADDS: usize = 500_000;
    for family in ["BF", "CF"] {
        let server = Server::start_empty(&[]);
        let file = create_temp_file("");
        let mut client = server.connect();
        client.assert_ok(if family == "BF" { "BF.RESERVE f 0.01 5000000" } else { "CF.RESERVE f 5000000" });
        let added_count = AtomicUsize::new(0);
        let should_stop = AtomicBool::new(false);
        let (count_before, result) = thread::scope(|scope| {
            scope.spawn(|| {
                while !should_stop.load(SeqCst) && added_count.load(SeqCst) < MAX_ADDS {
                    client.call(&format!("{family}.ADD f {}", added_count.load(SeqCst))).as_integer();
                    added_count.fetch_add(1, SeqCst);
                }
            });
            wait_until("the writer to start", || added_count.load(SeqCst) > 100);
            let exported = (added_count.load(SeqCst), run_with_file(&server, "export f", file.path()));
            should_stop.store(true, SeqCst);
            exported
        });
        result.assert_success("Exported");
        let filter = Filter::read_from(File::open(file.path()).unwrap()).unwrap();
        assert!(generate_items("", 0..count_before).iter().all(|item| filter.contains(item)));
        client.assert_reply("DBSIZE", ":1\r\n");
    }
}
