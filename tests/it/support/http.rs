//! A client for the server's HTTP endpoints, and filters for them to report.

use std::fs;
use std::io::{Read, Write};
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::client::{Client, connect_local_socket};
use super::files::get_test_path;
use super::items::generate_items;
use super::process::capture_output;
use super::server::Server;
use super::wait::wait_for;

pub const HTML_INJECTION_KEY: &str = "<script>alert(\"&\")</script>\\\n";

pub fn start_http_server() -> Server {
    Server::start_empty(&["--http-port", "auto"])
}

pub fn format_basic_auth(credentials: &str) -> String {
    format!("Authorization: Basic {}\r\n", BASE64_STANDARD.encode(credentials))
}

/// Creates one filter in each condition. Returns the keys and conditions, the most urgent first.
pub fn create_filters_in_each_condition(client: &mut Client) -> [(&'static str, &'static str); 6] {
    [
        ("imported", "over-rate", "10000 CLASSIC NONSCALING", 11_000),
        ("blocklist", "full", "1000 NONSCALING", 1200),
        ("sessions", "filling-up", "1000 NONSCALING", 900),
        ("events", "near-rate", "20000 EXPANSION 1", 300_000),
        ("users", "about-to-grow", "1000", 900),
        ("orders", "fine", "1000", 100),
    ]
    .map(|(key, condition, options, count)| {
        client.assert_ok(&format!("BF.RESERVE {key} 0.01 {options}"));
        client.call(&format!("BF.MADD {key} {}", generate_items("item-", 0..count).join(" ")));
        (key, condition)
    })
}

/// Returns the status code and the complete response.
pub fn send_http_request(port: u16, method_and_path: &str, headers: &str) -> (u16, String) {
    let mut socket = connect_local_socket(port);
    let mut response = String::new();
    socket.write_all(format!("{method_and_path} HTTP/1.0\r\n{headers}\r\n").as_bytes()).unwrap();
    socket.read_to_string(&mut response).unwrap();
    (response.split(' ').nth(1).unwrap().parse().unwrap(), response)
}

/// Repeats the request until the response contains `expected`, because filter statistics are collected in the
/// background.
pub fn fetch_until_contains(server: &Server, path: &str, headers: &str, expected: &str) -> String {
    let port = server.get_port("HTTP");
    wait_for(expected, || {
        Some(send_http_request(port, &format!("GET {path}"), headers).1)
            .filter(|text| text.contains(expected))
    })
}

/// Returns the metrics once they include filter statistics.
pub fn fetch_metrics(server: &Server) -> String {
    // The trailing space excludes `sepal_items_refused_total`, which is present before the first scan.
    fetch_until_contains(server, "/metrics", "", "sepal_items ")
}

/// Asserts that `text` has every metric that the alert rules use: the cluster metrics if `is_cluster`,
/// otherwise the rest. Those of sources exist only on a server that has one.
pub fn assert_alert_metrics_present(text: &str, is_cluster: bool) {
    let rules = fs::read_to_string(get_test_path("../config/alerts.yml")).unwrap();
    let names = rules
        .split(|c: char| !c.is_ascii_lowercase() && c != '_')
        .filter(|token| token.starts_with("sepal_") && !token.starts_with("sepal_source_"));
    for name in names.filter(|name| name.starts_with("sepal_cluster_") == is_cluster) {
        assert!(
            text.lines().any(|line| line.split([' ', '{']).next() == Some(name)),
            "an alert needs {name}"
        );
    }
}

/// Checks the status page in Chromium, at three widths and in both colour schemes. The page must have exactly `sections`,
/// and list a filter with `key`. If `SCREENSHOT_DIRECTORY` is set, screenshots are saved there.
pub fn check_status_page_in_browser(server: &Server, sections: &str, key: &str) {
    let port = server.get_port("HTTP").to_string();
    capture_output(
        Command::new("node").arg(get_test_path("clients/status-page.js")).args([&port, sections, key]),
    );
}
