//! `sepal plan` predicts the size and error rate of the filters that the server creates.

use crate::support::assertions::assert_contains;
use crate::support::cli::{CliResult, run_with_input};
use crate::support::files::create_temp_dir;
use crate::support::process::create_sepal_command;
use crate::support::server::Server;

const KIND_NAMES: [&str; 6] = ["plain", "classic", "counting", "deletable", "window", "cuckoo"];

fn run_plan(flags: &str) -> CliResult {
    run_with_input(create_sepal_command().arg("plan").args(flags.split_ascii_whitespace()), "")
}

/// Returns the cells of the line of `report` that starts with `prefix`.
fn find_row<'a>(report: &'a str, prefix: &str) -> Vec<&'a str> {
    let line = report.lines().find(|line| line.starts_with(prefix)).expect(prefix);
    line.split("  ").map(str::trim).filter(|cell| !cell.is_empty()).collect()
}

#[test]
fn the_printed_command_creates_a_filter_of_the_printed_size() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    let flag_sets = [
        "--items 1M --error 0.1%",
        "--memory 3mb --error 1e-6 --nonscaling",
        "--items 300,000 --memory 2MiB",
    ];
    for (kind, flags) in KIND_NAMES.into_iter().flat_map(|kind| flag_sets.map(|flags| (kind, flags))) {
        let report = run_plan(&format!("--kind {kind} {flags}")).assert_success("");
        client.assert_ok(report.lines().find(|line| line.contains(".RESERVE key ")).unwrap());
        let stats = client.call("BF.STATS key");
        assert_eq!(stats.get_field("kind").to_text(), kind);
        client.call("DEL key");
        if kind == "window" && !flags.contains("--nonscaling") {
            // Its size depends on its traffic. The library's tests compare the forecast with such a filter.
            assert_ne!(find_row(&report, "1% ")[3], find_row(&report, "100%")[3]);
            continue;
        }
        // A new non-scaling window has one of its five generations.
        let bit_count = stats.get_field("bytes").as_integer() * 8 * if kind == "window" { 5 } else { 1 };
        let [item_count, planned_bits] =
            [1, 4].map(|cell| find_row(&report, kind)[cell].replace(',', "").parse::<f64>().unwrap());
        assert!(
            (bit_count as f64 / item_count / planned_bits - 1.0).abs() < 0.002,
            "{bit_count} bits, against\n{report}"
        );
    }
}

#[test]
fn the_report_shows_the_textbook_filter_and_the_behaviour_beyond_capacity() {
    let report = run_plan("--items 500M --error 0.1%").assert_success("");
    assert_contains(&report, "m = 7,188,793,784 bits and k = 10.");
    assert_contains(&report, "BF.RESERVE key 0.001 500000000\n");
    assert_contains(include_str!("../../../docs/tools.md"), &report);
    let doubled_row = find_row(&report, "200%");
    assert!(doubled_row[2].parse::<f64>().unwrap() < 0.001, "{report}");
    assert_eq!([doubled_row[4], doubled_row[5]], ["2", "0.0572"]);
    assert_eq!(
        find_row(&run_plan("--items 500M --error 0.1% --nonscaling").assert_success(""), "200%")[2],
        "full"
    );
}

#[test]
fn unsatisfiable_requests_are_reported() {
    run_plan("--items 5").assert_failure("give two of");
    run_plan("--items 5 --error 0.1 --memory 1gb").assert_failure("give two of");
    run_plan("--items 1B --memory 1mb")
        .assert_failure("no plain filter can do that: it needs more than 1.00 MiB");
    assert_contains(
        &run_plan("--items 1M --error 1e-12").assert_success(""),
        "No cuckoo filter: error rate must be",
    );
}

#[test]
fn the_plot_has_a_line_for_each_kind_in_both_charts() {
    let dir = create_temp_dir();
    let path = dir.path().join("plan.svg");
    for flags in
        ["--items 500M --error 0.001", "--items 1 --error 0.9", "--items 1M --memory 4mb --nonscaling"]
    {
        run_plan(&format!("{flags} --plot {}", path.display())).assert_success("");
        let svg = std::fs::read_to_string(&path).unwrap();
        assert!(svg.trim_end().ends_with("</svg>"));
        assert_eq!(svg.matches("stroke-width=\"2\"").count(), 2 * (KIND_NAMES.len() + 1), "{flags}");
        for kind in KIND_NAMES {
            assert_contains(&svg, kind);
        }
    }
}
