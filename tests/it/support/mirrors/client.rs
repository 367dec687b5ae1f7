//! Mirrors of a test server's filters.

use sepal_mirror::{Answer, Mirror, MirrorOptions, State};

use crate::support::cli::format_url;
use crate::support::client::Client;
use crate::support::filters::query_items;
use crate::support::wait::{TIMEOUT, wait_for, wait_until};

/// Starts a leased mirror, and does not wait for it.
pub fn start_mirror(port: u16, key: &str) -> Mirror {
    Mirror::connect(&format_url(port), key, MirrorOptions::default()).unwrap()
}

#[track_caller]
pub fn start_ready_mirror(url: &str, key: &str, options: MirrorOptions) -> Mirror {
    let mirror = Mirror::connect(url, key, options).unwrap();
    mirror.wait_until_ready(TIMEOUT).unwrap();
    mirror
}

#[track_caller]
pub fn wait_for_state(mirror: &Mirror, expected: State) {
    wait_until(&format!("the state {expected:?}"), || mirror.status().state == expected);
}

/// The first definite answers. On a busy machine, a lease can lapse at any time.
#[track_caller]
pub fn wait_for_answers(mirror: &Mirror, items: &[String]) -> Vec<Answer> {
    wait_for("the mirror to answer", || {
        Some(mirror.guard_many(items)).filter(|answers| !answers.contains(&Answer::Unknown))
    })
}

/// Asserts that the first definite answers are those of `BF.GUARD`, in a batch and for single items.
#[track_caller]
pub fn assert_matches_server(mirror: &Mirror, client: &mut Client, key: &str, items: &[String]) {
    let answers = wait_for_answers(mirror, items);
    let numbers: Vec<_> = answers.iter().map(|&answer| answer as i64).collect();
    assert!(numbers == query_items(client, &format!("BF.GUARD {key}"), items), "the mirror of {key} differs");
    for (item, expected) in items.iter().zip(answers) {
        assert!([expected, Answer::Unknown].contains(&mirror.guard(item.as_bytes())), "{item} in {key}");
    }
}

/// Adds `item`, and asserts that the mirror has it as soon as the add is acknowledged.
#[track_caller]
pub fn assert_follows_add(mirror: &Mirror, client: &mut Client, key: &str, item: &str) {
    assert_eq!(wait_for_answers(mirror, &[item.into()]), [Answer::Absent]);
    client.assert_reply(&format!("BF.ADD {key} {item}"), ":1\r\n");
    assert_eq!(wait_for_answers(mirror, &[item.into()]), [Answer::MaybePresent]);
}

/// Creates a sealed filter that contains `member`, and is unlikely to contain anything else.
#[track_caller]
pub fn create_guard_filter(client: &mut Client, key: &str) {
    client.assert_ok(&format!("BF.RESERVE {key} 1e-9 1000"));
    client.assert_reply(&format!("BF.ADD {key} member"), ":1\r\n");
    client.assert_ok(&format!("BF.SEAL {key}"));
}
