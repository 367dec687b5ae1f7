//! The role `add`, which can make no filter forget an item.

use crate::support::assertions::assert_contains;
use crate::support::auth::log_in;
use crate::support::cli::{create_cli_command_for_url, run_with_input};
use crate::support::scripts::eval_script;
use crate::support::server::Server;

const SETTINGS: &str = "[users.app]\npassword = 'app-secret'\nrole = 'add'";

#[test]
fn the_add_role_removes_nothing_directly_or_through_a_group() {
    let server = Server::start_with_config(SETTINGS);
    let mut client = log_in(&server, "app");
    for command in ["BF.RESERVE b 0.01 100 COUNTING", "BF.MADD b item", "CF.INSERT c ITEMS item"] {
        assert!(!client.call(command).has_error(), "{command}");
    }
    for command in
        ["DEL b", "BF.DEL b item", "CF.DEL c item", "BF.RESET b", "BF.SEAL b", "SET b 1", "EXPIRE b 0"]
    {
        client.assert_error(command, "needs the write role");
        let script = format!("return redis.call('{}')", command.replace(' ', "', '"));
        assert_contains(&eval_script(&mut client, &script).to_error(), "NOPERM");
        client.assert_ok("MULTI");
        client.assert_error(command, "NOPERM");
        client.assert_error("EXEC", "EXECABORT");
    }
    // The creation options of these commands must not reach an existing filter.
    for command in
        ["BF.INSERT b EX 1 ITEMS a", "CF.INSERT c EX 1 ITEMS a", "BF.RESERVE b 0.1 1 EX 1", "CF.RESERVE c 9"]
    {
        client.call(command);
    }
    for (family, key) in [("BF", "b"), ("CF", "c")] {
        client.assert_reply(&format!("TTL {key}"), ":-1\r\n");
        client.assert_reply(&format!("{family}.EXISTS {key} item"), ":1\r\n");
    }
    assert_eq!(eval_script(&mut client, "return redis.call('BF.ADD', 'new', 'a')").as_integer(), 1);
}

#[test]
fn load_dedupe_and_check_need_only_the_add_role() {
    let server = Server::start_with_config(SETTINGS);
    let url = format!("redis://app:app-secret@127.0.0.1:{}", server.port);
    let run = |arguments, input| run_with_input(&mut create_cli_command_for_url(&url, arguments), input);
    run("load a --error 1e-9 --ex 1000", "x\ny\n").assert_success("Items loaded: 2");
    assert_eq!(run("dedupe a", "y\nz\n").assert_success(""), "z\n");
    assert_eq!(run("dedupe b --error 1e-9", "x\nx\n").assert_success(""), "x\n");
    assert_eq!(run("check a", "z\nw\n").assert_success(""), "z\n");
}
