//! Replays a recording of Redis with its Bloom module and compares the bytes of the replies.

use serde_json::Value;

use crate::support::resp::encode_arguments;
use crate::support::server::Server;

const RECORDING: &str = include_str!("../../data/replies.jsonl");
const RECORDED_LINE_COUNT: usize = 340;

/// Replaces the numbers in integer and error replies with `N`. Length prefixes are unchanged.
fn mask_numbers(reply: &str) -> String {
    let mask_line = |line: &str| {
        let mut chars: Vec<_> = line.chars().map(|c| if c.is_ascii_digit() { 'N' } else { c }).collect();
        chars.dedup_by(|a, b| (*a, *b) == ('N', 'N'));
        String::from_iter(chars)
    };
    let lines = reply.split_inclusive('\n');
    lines.map(|line| if line.starts_with([':', '-']) { mask_line(line) } else { line.into() }).collect()
}

fn replay_recording(protocol: &str) {
    let lines: Vec<Value> = RECORDING.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let mut replayed_count = 0;
    let mut differences = Vec::new();
    for case in lines.chunk_by(|a, b| a["case"] == b["case"]) {
        let server = Server::start_empty(&[]);
        let mut client = server.connect();
        if protocol == "resp3" {
            client.switch_to_resp3();
        }
        for line in case {
            let arguments =
                line["send"].as_array().unwrap().iter().map(|argument| argument.as_str().unwrap());
            client.send(&encode_arguments(&arguments.collect::<Vec<_>>()));
            let reply = client.receive_raw();
            let recorded = line[protocol].as_str().unwrap();
            if reply != recorded
                && !(line["compare"] == "shape" && mask_numbers(&reply) == mask_numbers(recorded))
            {
                differences.push(format!("{} {}: {reply:?}, not {recorded:?}", line["case"], line["send"]));
            }
            replayed_count += 1;
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
    assert_eq!(replayed_count, RECORDED_LINE_COUNT);
}

#[test]
fn resp2_replies_match_redisbloom() {
    replay_recording("resp2");
}

#[test]
fn resp3_replies_match_redisbloom() {
    replay_recording("resp3");
}
