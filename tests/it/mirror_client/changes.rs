//! A mirror follows every change to its key.

use std::time::Duration;

use sepal::filter::Kind;
use sepal_mirror::{Answer, Error, State};

use crate::support::filters::{ALL_KINDS, FilterKey, call_pipelined};
use crate::support::items::generate_items;
use crate::support::mirrors::client::{
    assert_follows_add, assert_matches_server, create_guard_filter, start_mirror, wait_for_answers,
    wait_for_state,
};
use crate::support::server::start_server_without_log;
use crate::support::wait::wait_until;

#[test]
fn every_kind_matches_the_server_after_growth_and_deletes() {
    let server = start_server_without_log();
    let mut client = server.connect();
    let items = generate_items("item-", 0..6000);
    for kind in ALL_KINDS.into_iter().chain([Kind::ClassicCuckoo]) {
        let key = if kind == Kind::ClassicCuckoo {
            client.assert_ok("CF.RESERVE classic-table 512 CLASSIC");
            FilterKey::new("classic-table", kind)
        } else {
            FilterKey::reserve(&mut client, kind.name(), kind, 0.01, 500)
        };
        key.add_items(&mut client, &items[..800]);
        client.assert_ok(&format!("BF.SEAL {}", key.name));
        let mirror = start_mirror(server.port, &key.name);
        assert_matches_server(&mirror, &mut client, &key.name, &items);
        let initial_byte_count = mirror.status().byte_count;

        key.add_items(&mut client, &items[800..4000]);
        assert_matches_server(&mirror, &mut client, &key.name, &items);
        assert!(mirror.status().byte_count > initial_byte_count, "{kind:?}");
        if kind.removes() {
            call_pipelined(&mut client, &key.format_command("DEL"), &items[300..4000]);
            assert_matches_server(&mirror, &mut client, &key.name, &items);
            assert!(wait_for_answers(&mirror, &items[300..4000]).contains(&Answer::Absent), "{kind:?}");
        }
        assert!(items[..300].iter().all(|item| mirror.might_contain(item.as_bytes())), "{kind:?}");
        assert_eq!(mirror.status().sync_count, 1, "{kind:?}");
    }
}

#[test]
fn a_large_filter_is_copied_while_it_receives_adds() {
    let server = start_server_without_log();
    let mut client = server.connect();
    let items = generate_items("item-", 0..60_000);
    client.assert_ok("BF.RESERVE large 0.01 10000000 COUNTING");
    client.add_items("large", &items[..20_000]);
    client.assert_ok("BF.SEAL large");
    let mirror = start_mirror(server.port, "large");
    client.add_items("large", &items[20_000..50_000]);
    call_pipelined(&mut client, "BF.DEL large", &items[18_000..22_000]);
    assert_matches_server(&mirror, &mut client, "large", &items);
}

#[test]
fn a_window_forgets_items_without_a_write_and_follows_new_generations() {
    let server = start_server_without_log();
    let mut client = server.connect();
    client.assert_ok("BF.RESERVE recent 1e-9 100 WINDOW 1");
    client.assert_ok("BF.SEAL recent");
    let mirror = start_mirror(server.port, "recent");
    for item in ["first", "second"] {
        client.assert_reply(&format!("BF.ADD recent {item}"), ":1\r\n");
        wait_until("the item to expire", || !mirror.might_contain(item.as_bytes()));
        // The mirror must not expire an item before the server does.
        client.assert_reply(&format!("BF.EXISTS recent {item}"), ":0\r\n");
    }
}

#[test]
fn a_mirror_follows_its_key_through_a_rebuild_and_renames() {
    let server = start_server_without_log();
    let mut client = server.connect();
    create_guard_filter(&mut client, "users");
    let mirror = start_mirror(server.port, "users");
    let items = ["member", "rebuilt"].map(String::from);
    assert_eq!(wait_for_answers(&mirror, &items), [Answer::MaybePresent, Answer::Absent]);

    let token = client.call("BF.REBUILD users BEGIN").to_text();
    client.call(&format!("BF.REBUILD users ADD {token} rebuilt"));
    client.assert_ok(&format!("BF.REBUILD users COMMIT {token}"));
    assert_eq!(wait_for_answers(&mirror, &items), [Answer::Absent, Answer::MaybePresent]);

    create_guard_filter(&mut client, "next");
    client.assert_ok("RENAME next users");
    assert_eq!(wait_for_answers(&mirror, &items), [Answer::MaybePresent, Answer::Absent]);
    assert_follows_add(&mirror, &mut client, "users", "late");

    client.assert_ok("RENAME users elsewhere");
    assert_eq!(mirror.guard(b"absent"), Answer::Unknown);
    wait_for_state(&mirror, State::MissingKey);
    assert_eq!(mirror.status().byte_count, 0);
}

#[test]
fn a_missing_unsealed_or_expired_filter_gives_unknown_and_a_reason() {
    let server = start_server_without_log();
    let mut client = server.connect();
    let mirror = start_mirror(server.port, "users");
    let assert_unavailable = |state, error| {
        assert_eq!(mirror.guard(b"member"), Answer::Unknown);
        wait_for_state(&mirror, state);
        assert_eq!(mirror.wait_until_ready(Duration::ZERO), Err(error));
        assert!(mirror.might_contain(b"absent"));
    };
    assert_unavailable(State::MissingKey, Error::MissingKey);
    client.assert_reply("BF.ADD users member", ":1\r\n");
    assert_unavailable(State::Unsealed, Error::Unsealed);

    client.assert_ok("BF.SEAL users");
    assert_follows_add(&mirror, &mut client, "users", "first");
    client.assert_ok("BF.UNSEAL users");
    assert_unavailable(State::Unsealed, Error::Unsealed);
    client.assert_ok("BF.SEAL users");
    client.assert_reply("EXPIRE users 3600", ":1\r\n");
    assert_follows_add(&mirror, &mut client, "users", "second");

    client.assert_reply("PEXPIRE users 20", ":1\r\n");
    wait_for_state(&mirror, State::MissingKey);
    assert_unavailable(State::MissingKey, Error::MissingKey);
}
