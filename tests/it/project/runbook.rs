//! The runbook has an entry for each alert.

use std::fs;

use crate::support::files::get_test_path;

#[test]
fn the_runbook_lists_the_alerts_in_order_with_a_check_and_an_action() {
    let rules = fs::read_to_string(get_test_path("../config/alerts.yml")).unwrap();
    let alerts: Vec<_> = rules.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")).collect();
    let page = fs::read_to_string(get_test_path("../docs/operating.md")).unwrap();
    let runbook = page.split_once("\n## Runbook\n").unwrap().1.split("\n## ").next().unwrap();
    let rows = runbook.lines().filter_map(|line| line.strip_prefix("| `")?.strip_suffix(" |"));
    let documented_alerts = rows.map(|row| {
        let cells: Vec<_> = row.split(" | ").collect();
        assert!(cells.len() == 4 && cells.iter().all(|cell| !cell.trim().is_empty()), "{row}");
        format!("Sepal{}", cells[0].trim_end_matches('`'))
    });
    assert_eq!(documented_alerts.collect::<Vec<_>>(), alerts);
}
