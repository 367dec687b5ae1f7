//! The status page's charts, filter rows, search, mirrors and sources.

use url::form_urlencoded::byte_serialize;

use crate::support::assertions::assert_contains;
use crate::support::auth::{USERS_CONFIG, log_in};
use crate::support::files::create_temp_dir;
use crate::support::http::{
    HTML_INJECTION_KEY, check_status_page_in_browser, create_filters_in_each_condition, fetch_until_contains,
    format_basic_auth, send_http_request, start_http_server,
};
use crate::support::items::generate_items;
use crate::support::mirrors::client::{create_guard_filter, start_ready_mirror};
use crate::support::server::Server;
use crate::support::sources::format_source;
use crate::support::wait::{wait_for, wait_until};

/// Returns the text of `html` between the first `start` and the next `end`.
#[track_caller]
fn extract_between<'a>(html: &'a str, start: &str, end: &str) -> &'a str {
    let (_, remaining_html) = html.split_once(start).unwrap_or_else(|| panic!("no {start} in:\n{html}"));
    remaining_html.split_once(end).unwrap().0
}

fn list_keys(html: &str) -> Vec<&str> {
    html.split("<code>").skip(1).map(|text| text.split_once("</code>").unwrap().0).collect()
}

/// Returns the section of filters. It repeats a search that reaches its time limit on a loaded machine.
fn search_filters(server: &Server, headers: &str, query: &str) -> String {
    let request = format!("GET /?q={}", byte_serialize(query.as_bytes()).collect::<String>());
    wait_for("the search to finish", || {
        let (_, page) = send_http_request(server.get_port("HTTP"), &request, headers);
        let section = extract_between(&page, "<section id=\"filters\">", "</section>");
        (!section.contains("time limit")).then(|| section.to_owned())
    })
}

#[test]
fn a_row_shows_the_kind_the_seal_and_the_share_of_absent_answers() {
    let server = start_http_server();
    let mut client = server.connect();
    create_guard_filter(&mut client, "users");
    client.call("BF.GUARD users member a b c");
    client.assert_reply("CF.ADD sessions a", ":1\r\n");
    for (key, expected_texts) in [
        ("users", [">plain<", ">sealed<", "<span>3 of 4</span><b>75%</b>"]),
        ("sessions", ["cuckoo<", ">not sealed<", ">no lookups<"]),
    ] {
        let section = search_filters(&server, "", key);
        for text in expected_texts {
            assert_contains(&section, text);
        }
    }
}

#[test]
fn a_search_lists_exact_matches_first_and_then_substrings_and_patterns() {
    let server = start_http_server();
    let mut client = server.connect();
    for key in [&b"users"[..], b"users:new", b"old-users", b"a[1]", b"a1", b"\xff\n", br"\xff\n"] {
        client.call_bytes(&[b"BF.ADD", key, b"a"]).as_integer();
    }
    client.assert_ok("SET users-marker 1");
    client.assert_ok("SELECT 3");
    client.assert_reply("BF.ADD users a", ":1\r\n");
    for (query, expected_keys) in [
        ("users", &["users", "users", "old-users", "users:new"][..]),
        ("s:n", &["users:new"]),
        ("*-user?", &["old-users"]),
        ("a[1]", &["a[1]", "a1"]),
        (r"\xff\n", &[r"\xff\n"]),
        (r"\\xff", &[r"\\xff\\n"]),
        ("Users", &[]),
        ("\"><code>", &[]),
    ] {
        assert_eq!(list_keys(&search_filters(&server, "", query)), expected_keys, "{query}");
    }
    assert_contains(&search_filters(&server, "", "users"), "in database 3");
}

#[test]
fn a_search_limits_its_results_and_its_text() {
    let server = start_http_server();
    let mut client = server.connect();
    for key in generate_items("key-", 10..61) {
        client.assert_reply(&format!("BF.ADD {key} a"), ":1\r\n");
    }
    for (query, expected_summary) in
        [("key-", "More than 50 filters"), ("key-[1-5]?", "Matching filters: 50.")]
    {
        let section = search_filters(&server, "", query);
        assert_contains(&section, expected_summary);
        assert_eq!(list_keys(&section).len(), 50);
    }
    for (length, expected_status) in [(1024, 200), (1025, 400)] {
        let request = format!("GET /?q={}", "*".repeat(length));
        assert_eq!(send_http_request(server.get_port("HTTP"), &request, "").0, expected_status);
    }
}

#[test]
fn a_search_and_the_mirrors_reveal_no_key_that_the_user_may_not_access() {
    let server = Server::start_with_config(&format!("http-port = 'auto'\n{USERS_CONFIG}"));
    let [shop, viewer] = ["shop:shop-secret", "viewer:viewer-secret"].map(format_basic_auth);
    let mut admin = log_in(&server, "boss");
    admin.assert_reply("BF.ADD shop:a item", ":1\r\n");
    let search_as_shop = || ["payroll", "a", "*"].map(|query| search_filters(&server, &shop, query));
    let sections_before = search_as_shop();
    assert_eq!(list_keys(&sections_before[2]), ["shop:a"]);

    create_guard_filter(&mut admin, "payroll");
    let url = format!("redis://boss:boss-secret@127.0.0.1:{}", server.port);
    let _mirror = start_ready_mirror(&url, "payroll", sepal_mirror::MirrorOptions::default());
    assert_eq!(search_as_shop(), sections_before);
    assert!(!fetch_until_contains(&server, "/", &shop, "2 in all").contains("payroll"));
    assert_eq!(list_keys(&search_filters(&server, &viewer, "*")), ["payroll", "shop:a"]);
    let page = fetch_until_contains(&server, "/", &viewer, "data-label=\"Leases\">1<");
    assert_eq!(list_keys(extract_between(&page, "<section id=\"mirrors\">", "</section>")), ["payroll"]);
    assert_eq!(send_http_request(server.get_port("HTTP"), "GET /?q=payroll", "").0, 401);
}

#[test]
fn a_source_is_shown_to_the_users_of_its_key_and_its_table_only_to_admins() {
    let socket_directory = create_temp_dir();
    let url = format!("postgres://sepal:hunter2@/shop?host={}", socket_directory.path().display());
    let source = format_source("payroll", &url, "employees", "id");
    let server = Server::start_with_config(&format!("http-port = 'auto'\n{USERS_CONFIG}\n{source}"));
    for (user, expected_text, expected_visibility) in [
        ("boss", ">failed<", [true, true, false]),
        ("viewer", ">failed<", [true, false, false]),
        ("shop", "0 in all", [false, false, false]),
    ] {
        let page = fetch_until_contains(
            &server,
            "/",
            &format_basic_auth(&format!("{user}:{user}-secret")),
            expected_text,
        );
        assert_eq!(
            ["payroll", "employees", "hunter2"].map(|text| page.contains(text)),
            expected_visibility,
            "{user}"
        );
    }
}

#[test]
fn the_charts_show_only_the_traffic_of_their_commands() {
    let server = start_http_server();
    let mut client = server.connect();
    let is_chart_flat = |page: &str, title: &str| {
        extract_between(page, &format!("<dt>{title}"), "</small>").ends_with("peak 0/s")
    };
    let mut page = String::new();
    wait_until("a chart to show the lookups", || {
        client.assert_reply("BF.EXISTS k a", ":0\r\n");
        page = fetch_until_contains(&server, "/", "", "Rates");
        page.contains("<polyline") && !is_chart_flat(&page, "Lookup commands")
    });
    assert_eq!(["Add commands", "Failed commands"].map(|title| is_chart_flat(&page, title)), [true, true]);
}

#[test]
#[ignore = "needs Chromium, Node.js and `npm install` in tests/clients"]
fn chromium_shows_the_most_urgent_filters_first_and_key_names_as_text() {
    let server = start_http_server();
    let mut client = server.connect();
    let filters = create_filters_in_each_condition(&mut client);
    for key in [HTML_INJECTION_KEY.as_bytes(), &[b'k'; 500], b"\xff'\xe2\x80\xaename"] {
        client.call_bytes(&[b"BF.ADD", key, b"a"]).as_integer();
    }
    let page = fetch_until_contains(&server, "/", "", "9 in all");
    for (row, (key, condition)) in page.split("<th scope=\"row\">").skip(1).zip(filters) {
        assert_eq!(list_keys(row), [key]);
        assert_contains(row, &format!(">{condition}</b>"));
    }
    check_status_page_in_browser(&server, "rates,filters", r#"<script>alert("&")</script>\\\n"#);
}
