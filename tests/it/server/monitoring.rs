//! `INFO`, logs, metrics, health checks and the status page.

use std::process::Command;

use crate::support::assertions::assert_contains;
use crate::support::auth::{USERS_CONFIG, log_in};
use crate::support::files::get_test_path;
use crate::support::http::{
    HTML_INJECTION_KEY, assert_alert_metrics_present, create_filters_in_each_condition, fetch_metrics,
    fetch_until_contains, format_basic_auth, send_http_request, start_http_server,
};
use crate::support::items::generate_items;
use crate::support::process::{Process, run_command};
use crate::support::resp::{encode_arguments, encode_command};
use crate::support::server::Server;
use crate::support::wait::wait_until;

#[track_caller]
fn get_metric_value(metrics: &str, series: &str) -> f64 {
    let value = metrics.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
    value.unwrap_or_else(|| panic!("no {series} in:\n{metrics}")).parse().unwrap()
}

#[test]
fn info_counts_each_command_of_a_pipeline_transaction_or_script() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    let pipeline = [
        encode_command("BF.ADD k a").repeat(500),
        ["MULTI", "BF.ADD k b", "EXEC"].map(encode_command).concat(),
    ];
    client.send(&pipeline.concat());
    assert!((0..503).all(|_| !client.receive().has_error()));
    client.call_bytes(&[b"EVAL", b"return redis.call('BF.ADD', 'k', 'c')", b"0"]).as_integer();
    client.assert_error("BF.INFO missing", "not found");

    assert_contains(&client.get_info_field("cmdstat_bf.add"), "calls=502,");
    assert_contains(&client.get_info_field("cmdstat_bf.info"), "failed_calls=1");
    assert!(client.get_info_number("total_net_input_bytes") > pipeline.concat().len());
    assert_eq!(client.get_info_field("db0"), "keys=1,expires=0,avg_ttl=0");
    assert!(!client.call("INFO").to_text().contains("cmdstat_"));
}

#[test]
fn json_logs_have_an_object_on_each_line() {
    let server = Server::start_empty(&["--log-format", "json"]);
    for line in server.read_log().lines() {
        let record: serde_json::Value = serde_json::from_str(line).unwrap();
        assert!(["timestamp", "level", "message"].iter().all(|field| record[field].is_string()), "{line}");
    }
}

#[test]
fn http_is_read_only_and_rejects_unknown_hosts() {
    let server = start_http_server();
    for (request, headers, status) in [
        ("GET /healthz", "", 200),
        ("HEAD /readyz", "", 200),
        ("GET /", "Host: localhost:1\r\n", 200),
        ("GET /metrics?a=b", "Host: [::1]:1\r\n", 200),
        ("GET /metrics", "Host: rebound.example\r\n", 403),
        ("GET /manifest", "", 404),
        ("POST /", "", 405),
    ] {
        assert_eq!(
            send_http_request(server.get_port("HTTP"), request, headers).0,
            status,
            "{request} {headers}"
        );
    }
}

#[test]
fn metrics_reflect_traffic_storage_and_filters() {
    let server = start_http_server();
    let mut client = server.connect();
    let filters = create_filters_in_each_condition(&mut client);
    client.assert_ok("SAVE");
    let text = fetch_metrics(&server);
    for (series, expected) in [
        ("sepal_clients", 1.0),
        ("sepal_commands_total{command=\"bf.reserve\"}", 6.0),
        ("sepal_command_duration_seconds_bucket{le=\"+Inf\"}", 13.0),
        ("sepal_log_healthy", 1.0),
        ("sepal_snapshots_total", 1.0),
        ("sepal_snapshot_unsaved_bytes", 0.0),
        ("sepal_filter_fill_ratio{db=\"0\",key=\"blocklist\"}", 1.0),
        ("sepal_filter_error_rate{db=\"0\",key=\"users\"}", 0.01),
    ] {
        assert!((get_metric_value(&text, series) - expected).abs() < 1e-9, "{series} in:\n{text}");
    }
    for (_, condition) in filters {
        assert_contains(&text, &format!("sepal_filters{{condition=\"{condition}\"}} 1.0\n"));
    }
    assert!(get_metric_value(&text, "sepal_filter_estimated_error_rate{db=\"0\",key=\"imported\"}") > 0.01);

    assert_alert_metrics_present(&text, false);
}

#[test]
fn only_the_most_urgent_of_many_filters_are_listed() {
    const FILTER_COUNT: usize = 200_000;
    let server = start_http_server();
    let mut client = server.connect();
    client.send(
        &generate_items("key-", 0..FILTER_COUNT)
            .iter()
            .flat_map(|key| encode_arguments(&["BF.ADD", key, "a"]))
            .collect::<Vec<_>>(),
    );
    assert!((0..FILTER_COUNT).all(|_| client.receive().as_integer() == 1));
    client.assert_ok("SELECT 9");
    client.assert_reply("BF.INSERT needle CAPACITY 1 NONSCALING ITEMS a", "*1\r\n:1\r\n");

    let text = fetch_metrics(&server);
    let series_lines: Vec<_> = text.lines().filter(|line| line.starts_with("sepal_filter_items{")).collect();
    assert_eq!(
        (series_lines.len(), series_lines[0]),
        (50, "sepal_filter_items{db=\"9\",key=\"needle\"} 1.0")
    );
    let page = fetch_until_contains(&server, "/", "", "200,001 in all");
    assert_eq!(page.matches("<code>").count(), 50);
}

#[test]
fn metrics_and_the_status_page_require_authentication_and_show_only_permitted_keys() {
    let server =
        Server::start_with_config(&format!("http-port = 'auto'\nrequirepass = 'sesame'\n{USERS_CONFIG}"));
    let mut admin = log_in(&server, "boss");
    let port = server.get_port("HTTP");
    admin.assert_reply("BF.ADD shop:a item", ":1\r\n");
    admin.assert_reply("BF.ADD payroll item", ":1\r\n");
    for path in ["/", "/metrics"] {
        for headers in [
            String::new(),
            format_basic_auth("shop:wrong"),
            format_basic_auth("sesame"),
            "Authorization: Basic !\r\n".into(),
        ] {
            let (status, response) = send_http_request(port, &format!("GET {path}"), &headers);
            assert_eq!(status, 401);
            assert_contains(&response, "www-authenticate: Basic");
        }
        for credentials in ["default:sesame", ":sesame", "viewer:viewer-secret"] {
            fetch_until_contains(&server, path, &format_basic_auth(credentials), "payroll");
        }
        assert!(
            !fetch_until_contains(&server, path, &format_basic_auth("shop:shop-secret"), "shop:a")
                .contains("payroll")
        );
    }
    assert_eq!(
        [send_http_request(port, "GET /healthz", "").0, send_http_request(port, "GET /readyz", "").0],
        [200, 200]
    );
}

#[test]
fn key_names_are_escaped_truncated_and_distinct() {
    let server = start_http_server();
    let mut client = server.connect();
    let create_long_key = |last: u8| [vec![b'k'; 5000], vec![last]].concat();
    for key in [HTML_INJECTION_KEY.as_bytes(), b"\xff", b"\\xff", &create_long_key(1), &create_long_key(2)] {
        client.call_bytes(&[b"BF.ADD", key, b"a"]).as_integer();
    }
    let text = fetch_metrics(&server);
    assert_contains(&text, r#"key="<script>alert(\"&\")</script>\\\\\\n"}"#);
    let series_lines: std::collections::HashSet<_> =
        text.lines().filter(|line| line.starts_with("sepal_filter_items{")).collect();
    assert!(series_lines.len() == 5 && series_lines.iter().all(|line| line.len() < 200), "{series_lines:?}");
    assert!(!fetch_until_contains(&server, "/", "", "alert(").contains("<script>alert"));
}

#[test]
fn a_server_with_a_failed_log_is_live_but_not_ready() {
    // A write beyond this size fails, as it does on a full disk.
    let server = Server::start_after_shell_setup("trap '' XFSZ; ulimit -f 64", &["--http-port", "auto"]);
    let mut client = server.connect();
    let port = server.get_port("HTTP");
    client.assert_error(&format!("BF.MADD k {}", generate_items("item-", 0..100_000).join(" ")), "MISCONF");
    assert_eq!(
        [send_http_request(port, "GET /healthz", "").0, send_http_request(port, "GET /readyz", "").0],
        [200, 503]
    );
    fetch_until_contains(&server, "/metrics", "", "sepal_log_healthy 0");
    fetch_until_contains(&server, "/", "", "Writes are rejected");
    assert!(!passes_health_check(port));
}

fn passes_health_check(port: u16) -> bool {
    let mut check = Command::new("bash");
    run_command(check.arg(get_test_path("../docker/healthcheck")).env("SEPAL_HTTP_PORT", port.to_string()))
        .code
        == Some(0)
}

#[test]
fn the_docker_health_check_needs_no_password() {
    let server = Server::start_empty(&["--http-port", "auto", "--requirepass", "sesame"]);
    assert!(passes_health_check(server.get_port("HTTP")));
}

#[test]
#[ignore = "needs prometheus-redis-exporter"]
fn the_redis_exporter_reads_info() {
    let server = Server::start_with_password("sesame");
    let mut client = server.connect();
    client.assert_ok("AUTH sesame");
    client.assert_reply("BF.ADD k a", ":1\r\n");
    client.assert_ok("CONFIG SET maxmemory 64mb slowlog-log-slower-than 0");

    // The exporter does not report an ephemeral port, so the test picks a port that is currently unused.
    let address = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let mut command = Command::new("prometheus-redis-exporter");
    command.args([
        "-web.listen-address",
        &address.to_string(),
        "-redis.addr",
        &format!("127.0.0.1:{}", server.port),
    ]);
    let _exporter = Process::spawn(command.env("REDIS_PASSWORD", "sesame"));
    wait_until("the exporter to listen", || std::net::TcpStream::connect(address).is_ok());
    let (_, text) = send_http_request(address.port(), "GET /metrics", "");
    for line in [
        "redis_up 1",
        "redis_connected_clients 2",
        "redis_db_keys{db=\"db0\"} 1",
        "redis_commands_total{cmd=\"bf.add\"} 1",
        "redis_memory_max_bytes 6.7108864e+07",
        "redis_config_maxclients 16000",
        "redis_aof_last_write_status 1",
        "redis_rdb_last_bgsave_status 1",
        "redis_exporter_last_scrape_error{err=\"\"} 0",
    ] {
        assert_contains(&text, &format!("\n{line}\n"));
    }
    for series in ["redis_memory_used_bytes", "redis_net_input_bytes_total", "redis_slowlog_length"] {
        assert!(get_metric_value(&text, series) > 0.0, "{series}");
    }
}

#[test]
fn a_filter_that_cannot_grow_is_reported_before_and_after_it_rejects_items() {
    let server = Server::start_empty(&["--http-port", "auto", "--maxmemory", "3mb"]);
    let mut client = server.connect();
    client.assert_ok("BF.RESERVE seen 1e-9 80000 EXPANSION 2");
    client.add_items("seen", &generate_items("", 0..200_000));
    server.wait_for_log("next layer would be rejected");
    let text =
        fetch_until_contains(&server, "/metrics", "", "sepal_filter_growth_blocked{db=\"0\",key=\"seen\"} 1");
    assert_contains(&text, "sepal_filters{condition=\"filling-up\"} 1");
    assert_eq!(client.get_info_field("refused_items"), "0");

    client.add_items("seen", &generate_items("", 200_000..239_990));
    let count_before = client.get_cardinality("seen");
    assert_contains(
        &client.call(&format!("BF.MADD seen {}", generate_items("late-", 0..100).join(" "))).get_last_error(),
        "OOM",
    );
    client.send(&["BF.ADD seen x", "BF.ADD seen 0", "BF.ADD seen y"].map(encode_command).concat());
    assert_eq!([(); 3].map(|()| client.receive().has_error()), [true, false, true]);
    let rejected_count = 102 - (client.get_cardinality("seen") - count_before);
    assert_eq!(client.get_info_number("refused_items"), rejected_count);
    assert_contains(&client.get_info_field("cmdstat_bf.madd"), "failed_calls=1");
    assert_contains(&client.get_info_field("cmdstat_bf.add"), "failed_calls=2");
    assert_eq!(server.read_log().matches("a filter rejects new items").count(), 1);
    let text = fetch_until_contains(&server, "/metrics", "", "sepal_filters{condition=\"full\"} 1");
    assert_contains(&text, &format!("sepal_items_refused_total {rejected_count}"));
    fetch_until_contains(&server, "/", "", ">full<");
}

#[test]
fn a_filter_that_grows_in_small_steps_is_reported_only_when_memory_is_low() {
    let server = Server::start_empty(&["--http-port", "auto"]);
    let mut client = server.connect();
    client.add_items("seen", &generate_items("", 0..100_000));
    fetch_until_contains(&server, "/metrics", "", "sepal_filters{condition=\"fine\"} 1");
    let used_bytes = client.get_info_number("used_memory");
    client.assert_ok(&format!("CONFIG SET maxmemory {}", used_bytes + 10_000));
    fetch_until_contains(&server, "/metrics", "", "sepal_filter_growth_blocked{db=\"0\",key=\"seen\"} 1");
}
