//! `sepal export` of a filter that is replaced concurrently, and the possible-loss mark in exported files.

use std::fs::File;

use sepal::filter::Filter;

use crate::support::cli::run_file_subcommand;
use crate::support::files::create_temp_dir;
use crate::support::filters::{ALL_KINDS, FilterKey, has_possible_loss};
use crate::support::items::generate_items;
use crate::support::proxy::start_proxy_with_writes;
use crate::support::server::start_server_without_log;

#[test]
fn a_filter_that_is_replaced_between_chunks_is_not_mixed_with_its_replacement() {
    let server = start_server_without_log();
    let directory = create_temp_dir();
    let mut client = server.connect();
    let path = directory.path().join("f");
    let new_items = generate_items("new-", 0..100);
    for kind in ALL_KINDS {
        client.assert_ok("FLUSHALL");
        let key = FilterKey::reserve(&mut client, "f", kind, 1e-7, 40);
        key.add_items(&mut client, &generate_items("old-", 0..100));
        FilterKey::reserve(&mut client, "g", kind, 1e-7, 40).add_items(&mut client, &new_items);
        let port = start_proxy_with_writes(server.port, &key.format_command("SCANDUMP"), 2, &["RENAME g f"]);
        run_file_subcommand("export", port, &path, None);
        let filter = Filter::read_from(File::open(&path).unwrap()).unwrap();
        assert!(new_items.iter().all(|item| filter.contains(item)), "{kind:?}");
    }
}

#[test]
fn export_and_import_preserve_the_possible_loss_mark_of_every_kind() {
    let server = start_server_without_log();
    let directory = create_temp_dir();
    let mut client = server.connect();
    let path = directory.path().join("f");
    for (kind, is_marked) in ALL_KINDS.into_iter().flat_map(|kind| [(kind, false), (kind, true)]) {
        client.assert_ok("FLUSHALL");
        FilterKey::reserve(&mut client, "f", kind, 0.01, 100);
        client.assert_ok(if is_marked { "BF.UNSEAL f POSSIBLE-LOSS" } else { "BF.UNSEAL f" });
        run_file_subcommand("export", server.port, &path, None);
        client.assert_ok("FLUSHALL");
        run_file_subcommand("import", server.port, &path, None);
        assert_eq!(has_possible_loss(&mut client, "f"), is_marked, "{kind:?}");
    }
}
