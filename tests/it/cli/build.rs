//! `sepal build`, which writes an exported filter with no server.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use sepal::filter::{Filter, Kind};

use crate::support::cli::{CliProcess, create_cli_command, run_with_input};
use crate::support::files::{create_temp_dir, create_temp_file, list_files};
use crate::support::items::{generate_items, join_lines};
use crate::support::process::create_sepal_command;
use crate::support::server::Server;

fn create_build_command(output_path: &Path, flags: &str) -> Command {
    let mut command = create_sepal_command();
    command.args(["build", "--output"]).arg(output_path).args(flags.split_ascii_whitespace());
    command
}

fn build_filter(flags: &str, input: &str) -> Filter {
    let dir = create_temp_dir();
    let path = dir.path().join("f");
    run_with_input(&mut create_build_command(&path, flags), input).assert_success("Wrote");
    Filter::read_file(path).unwrap()
}

#[test]
fn a_built_file_has_the_same_results_as_a_load_with_the_same_flags() {
    let server = Server::start_empty(&[]);
    let dir = create_temp_dir();
    let path = dir.path().join("f");
    let members = join_lines(&generate_items("", 0..2000));
    let probes = join_lines(&generate_items("", 0..10_000));
    let check_key = |key: &str| {
        run_with_input(&mut create_cli_command(&server, &format!("check {key}")), &probes).assert_success("")
    };
    for flags in [
        "--seed s",
        "--seed s --error 5% --capacity 100 --expansion 4",
        "--seed s --nonscaling",
        "--seed s --counting",
        "--seed s --deletable",
        "--seed s --window 3600",
        "--classic",
    ] {
        server.connect().call("FLUSHALL");
        run_with_input(&mut create_cli_command(&server, &format!("load loaded {flags}")), &members)
            .assert_success("");
        let expected_output = check_key("loaded");
        assert!(expected_output.starts_with(&members), "{flags}");

        run_with_input(&mut create_build_command(&path, flags), &members)
            .assert_success("Items loaded: 2000.");
        let file_output =
            run_with_input(create_sepal_command().args(["check", "--file"]).arg(&path), &probes);
        assert!(file_output.assert_success("") == expected_output, "{flags}");
        run_with_input(create_cli_command(&server, "import imported").arg(&path), "").assert_success("");
        assert!(check_key("imported") == expected_output, "{flags}");
    }
}

#[test]
fn the_filter_is_sized_for_the_input_and_has_a_random_seed() {
    let input = join_lines(&generate_items("", 0..5000));
    let filter = build_filter("", &input);
    assert_eq!((filter.options().capacity(), filter.layer_count()), (5000, 1));
    assert_eq!((filter.kind(), filter.error_rate()), (Kind::Plain, 0.01));
    assert_ne!(filter.options().seed, build_filter("", &input).options().seed);
    assert_eq!(build_filter("", "a\n").options().capacity(), 100);
    assert!(build_filter("--allow-empty", "").is_empty());
    assert!(build_filter("--format hosts --lowercase", "0.0.0.0 ADS.example\n").contains("ads.example"));
}

#[test]
fn a_failed_build_leaves_the_old_file_and_no_temporary_file() {
    let dir = create_temp_dir();
    let path = dir.path().join("f");
    fs::write(&path, "old").unwrap();
    let many_items = join_lines(&generate_items("", 0..5000));
    for (flags, input, expected_error) in [
        ("", "", "--allow-empty"),
        ("--capacity 10", "a\n b\n", "--trim"),
        ("", "0.0.0.0 a.example\n0.0.0.0 b.example\n", "--format hosts"),
        ("--capacity 10 --nonscaling", &many_items, "filter is full"),
        ("--ex 60", "a\n", "--ex does not apply"),
        ("--classic --seed s", "a\n", "takes no --seed"),
        ("--expansion 65538", "a\n", "expansion must be"),
        ("--window 4294967297", "a\n", "window must be"),
        ("--error 1e-30", "a\n", "error rate must be"),
    ] {
        run_with_input(&mut create_build_command(&path, flags), input).assert_failure(expected_error);
        assert_eq!(fs::read_to_string(&path).unwrap(), "old", "{flags}");
        assert_eq!(list_files(dir.path()).len(), 1, "{flags}");
    }
}

#[test]
fn an_unusable_output_path_is_rejected_before_the_input_ends() {
    let dir = create_temp_dir();
    for (path, expected_error) in
        [(dir.path(), "not a regular file"), (&dir.path().join("a/f"), "No such file")]
    {
        CliProcess::start(&mut create_build_command(path, "")).wait_for_exit().assert_failure(expected_error);
    }
}

#[test]
fn an_input_file_is_not_overwritten() {
    let list = create_temp_file("a\n");
    run_with_input(create_build_command(list.path(), "").arg(list.path()), "")
        .assert_failure("also an input");
    let redirect_input = |command: &mut Command| {
        command.stdin(File::open(&list).unwrap());
    };
    let process = CliProcess::start_with(&mut create_build_command(list.path(), ""), redirect_input);
    process.finish().assert_failure("also an input");
    assert_eq!(fs::read_to_string(&list).unwrap(), "a\n");
}
