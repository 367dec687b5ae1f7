//! The effect of `load`, `check` and `dedupe` on a filter, and their behaviour in pipelines.

use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom};
use std::process::Command;

use rustix::process::Signal;

use crate::support::cli::{CliProcess, create_cli_command, run_with_input};
use crate::support::dumps::dump_bloom_filter;
use crate::support::files::create_temp_file;
use crate::support::items::{generate_items, join_lines};
use crate::support::server::Server;
use crate::support::wait::wait_until;

fn close_stdout(command: &mut Command) {
    command.stdout(io::pipe().unwrap().1);
}

#[test]
fn load_sizes_a_new_filter_from_any_input() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    let all_items = generate_items("user-", 0..25_000);
    let text = join_lines(&all_items);
    let summary = "Items loaded: 25000.";
    let compressed = zstd::encode_all(text.as_bytes(), 1).unwrap();

    run_with_input(create_cli_command(&server, "load file").arg(create_temp_file(&text).path()), "")
        .assert_success(summary);
    run_with_input(&mut create_cli_command(&server, "load pipe"), &text).assert_success(summary);
    run_with_input(&mut create_cli_command(&server, "load packed"), compressed).assert_success(summary);
    let mut partly_read = File::open(create_temp_file(format!("title\n{text}"))).unwrap();
    partly_read.seek(SeekFrom::Start(6)).unwrap();
    CliProcess::start_with(&mut create_cli_command(&server, "load redirected"), |command| {
        command.stdin(partly_read);
    })
    .finish()
    .assert_success(summary);

    for key in ["file", "pipe", "packed", "redirected"] {
        client.assert_contains_all(key, &all_items);
        assert_eq!(
            client.call(&format!("BF.INFO {key}")).get_field("Capacity").as_integer(),
            all_items.len(),
            "{key}"
        );
    }
}

#[test]
fn creation_flags_apply_only_to_a_new_filter() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    let flags = "--error 0.01% --capacity 5k --expansion 4 --seed pepper --ex 900";
    run_with_input(&mut create_cli_command(&server, &format!("load f {flags}")), "a\nb\na\n")
        .assert_success("Items loaded: 3. New: 2.");
    client.call("BF.INSERT twin ERROR 0.0001 CAPACITY 5000 EXPANSION 4 SEED pepper ITEMS a b");
    assert_eq!(dump_bloom_filter(&mut client, "f"), dump_bloom_filter(&mut client, "twin"));
    assert!((1..=900).contains(&client.call("TTL f").as_integer()));

    run_with_input(&mut create_cli_command(&server, "load f --capacity 7"), "c\n")
        .assert_success("keeps its options");
    client.assert_reply("BF.MEXISTS f a c", "*2\r\n:1\r\n:1\r\n");
    run_with_input(&mut create_cli_command(&server, "load g --error 1e-30"), "a\n")
        .assert_failure("cannot create the filter");
}

#[test]
fn empty_or_invalid_input_creates_no_filter() {
    let server = Server::start_empty(&[]);
    run_with_input(&mut create_cli_command(&server, "load f"), "\n").assert_success("no items");
    run_with_input(&mut create_cli_command(&server, "load f"), "a\nb \n").assert_failure("line 2");
    server.connect().assert_reply("DBSIZE", ":0\r\n");
}

#[test]
fn load_fails_when_the_filter_is_full_or_deleted() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    run_with_input(
        &mut create_cli_command(&server, "load full --capacity 100 --nonscaling"),
        join_lines(&generate_items("", 0..5000)),
    )
    .assert_failure("filter is full");

    let mut load = CliProcess::start(&mut create_cli_command(&server, "load f --capacity 100"));
    load.write("a\n");
    wait_until("the first item", || client.get_cardinality("f") == 1);
    client.call("DEL f");
    load.write("b\n");
    load.wait_for_exit().assert_failure("the load is incomplete");
    client.assert_reply("EXISTS f", ":0\r\n");
}

#[test]
fn check_partitions_the_input_in_order() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    let all_items = generate_items("", 0..50_000);
    let (members, others): (Vec<_>, Vec<_>) =
        all_items.iter().cloned().partition(|item| item.ends_with(['0', '2', '4']));
    client.assert_ok("BF.RESERVE f 1e-12 50000");
    client.add_items("f", &members);
    let summary = "Items checked: 50000. May be present: 15000. Absent: 35000.";
    assert!(
        run_with_input(&mut create_cli_command(&server, "check f"), join_lines(&all_items))
            .assert_success(summary)
            == join_lines(&members),
        "the output differs"
    );
    assert!(
        run_with_input(&mut create_cli_command(&server, "check f --absent"), join_lines(&all_items))
            .assert_success(summary)
            == join_lines(&others),
        "the output differs"
    );
    assert_eq!(
        run_with_input(&mut create_cli_command(&server, "check typo --absent"), "a\n")
            .assert_failure("no filter \"typo\""),
        ""
    );
}

#[test]
fn concurrent_dedupes_print_each_item_once() {
    let server = Server::start_empty(&[]);
    let mut all_items = generate_items("url-", 0..30_000);
    let duplicated_items: Vec<_> = all_items.iter().flat_map(|item| [item.clone(), item.clone()]).collect();
    let mut processes =
        [(); 2].map(|()| CliProcess::start(&mut create_cli_command(&server, "dedupe f --error 1e-12")));
    for process in &mut processes {
        process.write_in_background(join_lines(&duplicated_items));
    }
    let output = processes.map(|process| process.finish().assert_success("Items read: 60000.")).concat();
    let mut printed: Vec<_> = output.lines().collect();
    printed.sort_unstable();
    all_items.sort_unstable();
    assert!(printed == all_items, "the output differs");
}

#[test]
fn dedupe_prints_all_that_it_added_before_it_fails() {
    let server = Server::start_empty(&[]);
    let all_items = generate_items("", 0..9000);
    let mut command = create_cli_command(&server, "dedupe full --capacity 2500 --nonscaling --error 1e-12");
    assert!(
        run_with_input(&mut command, join_lines(&all_items)).assert_failure("filter is full")
            == join_lines(&all_items[..2500]),
        "the output differs"
    );
    assert_eq!(
        run_with_input(&mut create_cli_command(&server, "dedupe f"), "a\nb\n c\nd\n")
            .assert_failure("line 3"),
        "a\nb\n"
    );
    assert_eq!(server.connect().get_cardinality("f"), 2);
}

#[test]
fn dedupe_prints_all_that_it_added_when_interrupted() {
    let server = Server::start_empty(&[]);
    for (key, signal) in [("int", Signal::INT), ("term", Signal::TERM)] {
        let mut dedupe = CliProcess::start(&mut create_cli_command(&server, &format!("dedupe {key}")));
        // A duplicate descriptor keeps standard input open.
        let _stdin_handle = rustix::io::dup(dedupe.child.stdin.as_ref().unwrap()).unwrap();
        dedupe.write_in_background(join_lines(&generate_items("", 0..500_000)));
        wait_until("some output", || fs::metadata(&dedupe.stdout).unwrap().len() > 0);
        dedupe.send_signal(signal);
        assert_eq!(
            dedupe.wait_for_exit().assert_failure("interrupted").lines().count(),
            server.connect().get_cardinality(key)
        );
    }
}

#[test]
fn a_slow_stream_is_processed_line_by_line() {
    let server = Server::start_empty(&[]);
    for (arguments, first, second) in
        [("dedupe list", "a\n", "a\nb\n"), ("dedupe table --column id", "id,x\r\na,1\r\n", "a,2\r\nb,3\r\n")]
    {
        let mut dedupe = CliProcess::start(&mut create_cli_command(&server, arguments));
        dedupe.write(first);
        dedupe.wait_for_output("a\n");
        dedupe.write(second);
        dedupe.wait_for_output("a\nb\n");
        dedupe.finish().assert_success("Items read: 3. New: 2. Seen before: 1.");
    }
}

#[test]
fn a_closed_output_ends_check_quietly_and_dedupe_with_an_error() {
    let server = Server::start_empty(&[]);
    let run_until_exit = |arguments| {
        let mut process = CliProcess::start_with(&mut create_cli_command(&server, arguments), close_stdout);
        process.write_in_background(join_lines(&generate_items("", 0..200_000)));
        process.wait_for_exit()
    };
    run_until_exit("dedupe f").assert_failure("could not be printed");
    let check = run_until_exit("check f --absent");
    assert_eq!((check.code, &*check.stderr), (Some(0), ""));
}

#[test]
fn a_server_crash_fails_the_load() {
    let server = Server::start_empty(&[]);
    let mut load = CliProcess::start(&mut create_cli_command(&server, "load f --capacity 100"));
    load.write("a\n");
    wait_until("the first item", || server.connect().get_cardinality("f") == 1);
    server.kill();
    load.write_in_background("b\n");
    load.wait_for_exit().assert_failure("the load is incomplete");
}

#[test]
fn a_cuckoo_filter_is_loaded_checked_and_deduped_until_it_is_full() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    client.assert_ok("CF.RESERVE f 100 EXPANSION 0 ERROR 1e-9");
    run_with_input(&mut create_cli_command(&server, "load f"), "a\na\n").assert_success("Items loaded: 2.");
    assert_eq!(
        run_with_input(&mut create_cli_command(&server, "dedupe f"), "a\nb\nb\n").assert_success(""),
        "b\n"
    );
    assert_eq!(["a", "b"].map(|item| client.call(&format!("CF.COUNT f {item}")).as_integer()), [2, 1]);
    let input = join_lines(&generate_items("", 0..1000));
    let added =
        run_with_input(&mut create_cli_command(&server, "dedupe f"), &input).assert_failure("is full");
    assert!(added.lines().count() >= 90);
    assert_eq!(run_with_input(&mut create_cli_command(&server, "check f"), &input).assert_success(""), added);
}

#[test]
fn a_filter_deleted_mid_stream_is_neither_treated_as_empty_nor_recreated() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    for (reserve, arguments, message) in [
        ("BF.RESERVE f 1e-6 100", "check f --absent", "expired or been deleted"),
        ("BF.RESERVE f 1e-6 100", "dedupe f", "not found"),
        ("CF.RESERVE f 100 ERROR 1e-6", "dedupe f", "not found"),
    ] {
        client.assert_ok(reserve);
        let mut process = CliProcess::start(&mut create_cli_command(&server, arguments));
        process.write("a\n");
        process.wait_for_output("a\n");
        client.assert_reply("DEL f", ":1\r\n");
        process.write("b\n");
        assert_eq!(process.finish().assert_failure(message), "a\n");
        client.assert_reply("EXISTS f", ":0\r\n");
    }
}
