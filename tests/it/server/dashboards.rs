//! The Grafana dashboard and the status page, on a cluster that uses every feature that they show.
//!
//! This test is not among the cluster tests, which run concurrently and could lose their leases beside Chromium.

use std::fs;
use std::net::TcpStream;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;
use url::form_urlencoded::byte_serialize;

use crate::support::cluster::etcd::Etcd;
use crate::support::cluster::ports::allocate_port;
use crate::support::cluster::test_cluster::TestCluster;
use crate::support::files::{create_temp_dir, create_temp_file, get_test_path};
use crate::support::http::{check_status_page_in_browser, fetch_until_contains, send_http_request};
use crate::support::mirrors::client::{assert_follows_add, create_guard_filter, start_mirror};
use crate::support::postgres::Postgres;
use crate::support::process::Process;
use crate::support::sources::{MISSING_ID, USERS_SCHEMA, format_source, wait_for_answer};
use crate::support::wait::wait_until;

struct Prometheus {
    _process: Process,
    _directory: TempDir,
    port: u16,
}

impl Prometheus {
    fn start(cluster: &TestCluster) -> Self {
        let (directory, port) = (create_temp_dir(), allocate_port());
        let http_ports = cluster.nodes.iter().map(|node| node.get_server().get_port("HTTP"));
        let targets: Vec<_> = http_ports.map(|port| format!("127.0.0.1:{port}")).collect();
        let config = json!({
            "global": {"scrape_interval": "1s"},
            "scrape_configs": [{"job_name": "sepal", "static_configs": [{"targets": targets}]}],
        });
        fs::write(directory.path().join("prometheus.yml"), config.to_string()).unwrap();
        let mut command = Command::new("prometheus");
        command.current_dir(directory.path()).arg(format!("--web.listen-address=127.0.0.1:{port}"));
        let process =
            Process::spawn(command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]));
        wait_until("Prometheus to start", || {
            TcpStream::connect(("127.0.0.1", port)).is_ok()
                && send_http_request(port, "GET /-/ready", "").0 == 200
        });
        Self { _process: process, _directory: directory, port }
    }

    /// Returns the series of an instant query, which must be valid.
    fn run_query(&self, query: &str) -> Vec<Value> {
        let request =
            format!("GET /api/v1/query?query={}", byte_serialize(query.as_bytes()).collect::<String>());
        let (status, response) = send_http_request(self.port, &request, "");
        assert_eq!(status, 200, "{query}\n{response}");
        let body: Value = serde_json::from_str(response.split_once("\r\n\r\n").unwrap().1).unwrap();
        body["data"]["result"].as_array().unwrap().clone()
    }
}

/// Returns each query of the dashboard, and the labels that its series must have. Variables are replaced as Grafana does.
fn list_queries() -> Vec<(String, Vec<String>)> {
    let text = fs::read_to_string(get_test_path("../config/grafana-dashboard.json")).unwrap();
    let dashboard: Value =
        serde_json::from_str(&text.replace("$instance", ".+").replace("$__rate_interval", "1m")).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter();
    let targets = panels.filter_map(|panel| panel["targets"].as_array()).flatten();
    let mut queries: Vec<_> = targets
        .map(|target| {
            let placeholders = target["legendFormat"].as_str().unwrap_or_default().split("{{").skip(1);
            let labels = placeholders.map(|text| text.split_once("}}").unwrap().0.to_owned());
            (target["expr"].as_str().unwrap().to_owned(), labels.collect())
        })
        .collect();
    assert_eq!(queries.len(), text.matches("\"expr\"").count());
    for variable in dashboard["templating"]["list"].as_array().unwrap() {
        if variable["type"] == "query" {
            let arguments = variable["query"].as_str().unwrap().strip_prefix("label_values(").unwrap();
            let (query, label) = arguments.trim_end_matches(')').rsplit_once(", ").unwrap();
            queries.push((query.to_owned(), vec![label.to_owned()]));
        }
    }
    queries
}

#[test]
#[ignore = "needs etcd, PostgreSQL, Prometheus, Chromium, Node.js and `npm install` in tests/clients"]
fn every_dashboard_query_returns_series_and_the_status_page_shows_every_section() {
    let postgres = Postgres::start(USERS_SCHEMA);
    let sources = [("accounts", "users"), ("orders", "<missing>")]
        .map(|(key, table)| format_source(key, &postgres.get_url("postgres"), table, "id"));
    let settings = create_temp_file(sources.concat());
    let mut cluster = TestCluster::new_uninitialized(Etcd::new(1, Vec::new()), 1);
    for _ in 0..2 {
        cluster.add_node_with_flags(&format!("--http-port auto --config {}", settings.path().display()));
    }
    assert_eq!(cluster.run_admin("init --shards 1 --replicas 1").code, Some(0));
    cluster.add_node();
    let prometheus = Prometheus::start(&cluster);
    cluster.wait_until_in_sync();
    let primary = &cluster.nodes[cluster.wait_for_primary(0, None)];
    let mut client = primary.connect();
    create_guard_filter(&mut client, "users");
    let mirror = start_mirror(primary.port, "users");
    assert_follows_add(&mirror, &mut client, "users", "alice");
    wait_for_answer(&mut client, "accounts", MISSING_ID, 0);

    let cluster_texts =
        [">primary<", ">serving<", ">replica<", ">in-sync<", ">spare<", "\"Lag\">0 B<", ">16,384<"];
    let source_texts =
        [">users.id<", ">ready<", "\"Items\">100<", ">failed<", "&#60;missing&#62;&#34; does not exist"];
    for text in cluster_texts.into_iter().chain(source_texts).chain(["1 in all"]) {
        fetch_until_contains(primary.get_server(), "/", "", text);
    }
    check_status_page_in_browser(primary.get_server(), "rates,cluster,mirrors,sources,filters", "users");

    for (query, labels) in list_queries() {
        // A ratio of rates is NaN without traffic.
        wait_until(&format!("a series with the labels {labels:?} from {query}"), || {
            client.call("BF.EXISTS users alice");
            prometheus.run_query(&query).iter().any(|series| {
                series["value"][1] != "NaN" && labels.iter().all(|label| series["metric"][label].is_string())
            })
        });
    }

    let [primary, replica] = [cluster.wait_for_primary(0, None), cluster.get_replicas(0)[0]];
    cluster.nodes[replica].stop();
    fetch_until_contains(cluster.nodes[primary].get_server(), "/", "", ">down<");
    cluster.etcd.kill();
    fetch_until_contains(cluster.nodes[primary].get_server(), "/", "", "cannot reach etcd");
}
