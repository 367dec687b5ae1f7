//! Runs `sepal backup` and `sepal restore`, and reads everything that they must preserve.

use std::collections::BTreeMap;
use std::path::Path;

use sepal::filter::Kind;
use tempfile::TempDir;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::cli::format_url;
use super::client::Client;
use super::dumps::dump_filter;
use super::files::create_temp_dir;
use super::filters::FilterKey;
use super::process::{create_sepal_command, run_expecting_code};

/// A description of each key's value, state and expiry, by database and key.
pub type KeyspaceDescription = BTreeMap<(usize, String), String>;

/// Runs `backup` or `restore`, checks its exit code, and returns its output. `arguments` holds the subcommand and its
/// flags, separated by spaces.
#[track_caller]
pub fn run_backup_tool(arguments: &str, port: u16, directory: &Path, expected_code: i32) -> String {
    let mut command = create_sepal_command();
    command.args(arguments.split(' ')).arg(directory).args(["--url", &format_url(port)]);
    run_expecting_code(&mut command, expected_code)
}

#[track_caller]
pub fn create_backup(port: u16) -> TempDir {
    let directory = create_temp_dir();
    run_backup_tool("backup", port, directory.path(), 0);
    directory
}

/// Describes the keys of the first `database_count` databases.
pub fn describe_keyspace(client: &mut Client, database_count: usize) -> KeyspaceDescription {
    let mut description = KeyspaceDescription::new();
    for db in (0..database_count).rev() {
        client.assert_ok(&format!("SELECT {db}"));
        for key in client.call("KEYS *").to_array() {
            let key = key.to_text();
            let expiry = client.call(&format!("PEXPIRETIME {key}"));
            let value = match client.call(&format!("TYPE {key}")).to_text().as_str() {
                "string" => client.call(&format!("GET {key}")).to_text(),
                "MBbloomCF" => describe_filter(client, &FilterKey::new(&key, Kind::Cuckoo)),
                _ => describe_filter(client, &FilterKey::new(&key, Kind::Plain)),
            };
            description.insert((db, key), format!("{value}, expiry {expiry:?}"));
        }
    }
    description
}

fn describe_filter(client: &mut Client, key: &FilterKey) -> String {
    let digest =
        dump_filter(client, key).iter().fold(0, |digest, chunk| xxh3_64_with_seed(&chunk.data, digest));
    let [is_sealed, has_mark] = ["sealed", "possible-loss"].map(|field| key.get_stat(client, field));
    format!("dump {digest:x}, sealed {is_sealed}, possible loss {has_mark}")
}
