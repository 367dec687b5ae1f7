//! Hosts files: an IP address and any number of names on each line, or a name alone.

use std::net::IpAddr;

use anyhow::ensure;

use super::item::{Strictness, quote_excerpt};
use super::lines::{LineParser, trim_record};
use super::sink::ItemSink;

/// Names that operating systems and blocklist headers define for the local machine.
const LOCAL_NAMES: [&str; 14] = [
    "localhost",
    "localhost.localdomain",
    "localhost4",
    "localhost4.localdomain4",
    "localhost6",
    "localhost6.localdomain6",
    "broadcasthost",
    "ip6-localhost",
    "ip6-loopback",
    "ip6-localnet",
    "ip6-mcastprefix",
    "ip6-allnodes",
    "ip6-allrouters",
    "ip6-allhosts",
];
/// Blocklist headers have this entry. With any other address, `local` is an ordinary name.
const LOCAL_ALIAS_ENTRY: (&[u8], &[u8]) = (b"127.0.0.1", b"local");
/// Blocklist headers map this address to itself.
const UNSPECIFIED_ADDRESS: &[u8] = b"0.0.0.0";

pub(super) struct HostsParser {
    pub strictness: Strictness,
}

impl LineParser for HostsParser {
    fn parse_line(&mut self, line: &[u8], sink: &mut impl ItemSink) -> anyhow::Result<()> {
        let mut fields = split_fields(line);
        let Some(first_field) = fields.next() else { return Ok(()) };
        let mut names = fields.peekable();
        if names.peek().is_none() {
            ensure!(
                is_host_name(first_field) || is_address(first_field),
                "{} is not a hosts entry: expected an IP address followed by names, or one host name",
                quote_excerpt(line)
            );
            return self.emit_name(first_field, sink);
        }
        ensure!(
            is_address(first_field),
            "{} is not a hosts entry: expected an IP address first",
            quote_excerpt(line)
        );
        names
            .filter(|&name| (first_field, name) != LOCAL_ALIAS_ENTRY)
            .try_for_each(|name| self.emit_name(name, sink))
    }
}

impl HostsParser {
    fn emit_name(&self, field: &[u8], sink: &mut impl ItemSink) -> anyhow::Result<()> {
        let name = self.strictness.extract_item(field)?;
        ensure!(
            self.strictness == Strictness::Verbatim || !name.contains(&b','),
            "{} has a comma; separate names with spaces, or keep it as it is with --verbatim",
            quote_excerpt(name)
        );
        // A fully qualified name may end with the root's dot, which lookups omit.
        let name = name.strip_suffix(b".").unwrap_or(name);
        let is_local = LOCAL_NAMES.iter().any(|local_name| name.eq_ignore_ascii_case(local_name.as_bytes()));
        if !(name.is_empty() || is_local || name == UNSPECIFIED_ADDRESS) {
            sink.write_item(name)?;
        }
        Ok(())
    }
}

/// Whether `line` has a hosts file's syntax around a name: an address before it, or a comment after it.
pub(super) fn is_hosts_entry(line: &[u8]) -> bool {
    let mut fields = split_fields(line);
    match (fields.next(), fields.next()) {
        (Some(address), Some(name)) => {
            let is_name = |field: &[u8]| is_host_name(field) && field.iter().any(u8::is_ascii_alphabetic);
            is_address(address) && is_name(name) && fields.all(is_name)
        }
        (Some(name), None) => {
            let has_comment = trim_record(line).get(name.len()).is_some_and(u8::is_ascii_whitespace);
            has_comment && is_host_name(name) && name.contains(&b'.')
        }
        _ => false,
    }
}

/// Accepts the names that occur in published lists, including underscores and internationalised names.
pub(super) fn is_host_name(name: &[u8]) -> bool {
    !name.is_empty()
        && name.iter().all(|byte| byte.is_ascii_alphanumeric() || !byte.is_ascii() || b"-._'".contains(byte))
}

/// Accepts an IPv6 zone, as in `fe80::1%lo0`, and `0`, which compact blocklists write for `0.0.0.0`.
fn is_address(field: &[u8]) -> bool {
    let address = memchr::memchr(b'%', field).map_or(field, |zone_start| &field[..zone_start]);
    address == b"0" || str::from_utf8(address).is_ok_and(|text| text.parse::<IpAddr>().is_ok())
}

/// The whitespace-separated fields before any comment.
fn split_fields(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    let entry = memchr::memchr(b'#', line).map_or(line, |comment_start| &line[..comment_start]);
    trim_record(entry).split(u8::is_ascii_whitespace).filter(|field| !field.is_empty())
}
