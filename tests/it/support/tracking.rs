//! A RESP3 connection that receives invalidation messages.

use super::client::Client;
use super::resp::encode_command;

pub const INVALIDATE_ALL: &str = ">2\r\n$10\r\ninvalidate\r\n_\r\n";

pub fn format_invalidation(key: &str) -> String {
    format!(">2\r\n$10\r\ninvalidate\r\n*1\r\n${}\r\n{key}\r\n", key.len())
}

/// Switches `client` to RESP3, and turns tracking on with `options`.
pub fn enable_tracking(mut client: Client, options: &str) -> Client {
    client.switch_to_resp3();
    client.assert_ok(&format!("CLIENT TRACKING ON {options}"));
    client
}

/// Sends `commands` as one pipeline, and returns their replies with the messages that arrive among them. That includes
/// the message for every change that was acknowledged before this call.
pub fn run_pipeline(client: &mut Client, commands: &[&str]) -> Vec<String> {
    let requests: Vec<_> =
        commands.iter().chain(&["ECHO end"]).flat_map(|text| encode_command(text)).collect();
    client.send(&requests);
    std::iter::repeat_with(|| client.receive_raw()).take_while(|frame| frame != "$3\r\nend\r\n").collect()
}

/// Like [`run_pipeline`], but returns only the messages.
pub fn collect_messages(client: &mut Client, commands: &[&str]) -> Vec<String> {
    run_pipeline(client, commands).into_iter().filter(|frame| frame.starts_with('>')).collect()
}
