//! Adblock filter lists. A rule that blocks an entire domain yields that domain, and other rules are counted.

use super::hosts::is_host_name;
use super::item::Strictness;
use super::lines::{LineParser, trim_record};
use super::sink::ItemSink;

/// Options with which a rule still blocks the entire site. Any other, such as `third-party`, `script` or
/// `badfilter`, restricts the rule to some requests or changes its action.
const ENTIRE_DOMAIN_OPTIONS: [&[u8]; 4] = [b"important", b"all", b"document", b"doc"];

pub(super) struct AdblockParser {
    pub strictness: Strictness,
    pub skipped_rule_count: u64,
}

impl LineParser for AdblockParser {
    fn parse_line(&mut self, line: &[u8], sink: &mut impl ItemSink) -> anyhow::Result<()> {
        let rule = trim_record(line);
        if let Some(domain) = parse_blocked_domain(rule) {
            sink.write_item(self.strictness.extract_item(domain)?)?;
        } else if !is_comment(rule) {
            self.skipped_rule_count += 1;
        }
        Ok(())
    }
}

/// Whether the trimmed `line` is a header or a domain rule, neither of which occurs in a plain list.
pub(super) fn is_adblock_signature(line: &[u8]) -> bool {
    is_version_header(line)
        || line.starts_with(b"! Title:")
        || parse_blocked_domain(line.strip_prefix(b"@@").unwrap_or(line)).is_some()
}

/// Includes blank lines and headers. `#` also begins cosmetic rules, such as `##.banner` and `#@#.banner`.
fn is_comment(line: &[u8]) -> bool {
    match line {
        [b'#', b'#' | b'@' | b'?' | b'$' | b'%', ..] => line.iter().all(|byte| b"# ".contains(byte)),
        [] | [b'!' | b'#', ..] => true,
        _ => is_version_header(line),
    }
}

/// Matches a line such as `[Adblock Plus 2.0]`.
fn is_version_header(line: &[u8]) -> bool {
    let has_prefix =
        |prefix: &[u8]| line.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix));
    line.ends_with(b"]") && (has_prefix(b"[adblock") || has_prefix(b"[ublock") || has_prefix(b"[adguard"))
}

/// The domain of a rule such as `||ads.example^` or `||ads.example^$important`.
fn parse_blocked_domain(rule: &[u8]) -> Option<&[u8]> {
    let rule = rule.strip_prefix(b"||")?;
    // Lists for DNS blockers put comments after rules.
    let mut fields = rule.split(u8::is_ascii_whitespace).filter(|field| !field.is_empty());
    let mut parts = fields.next()?.splitn(2, |&byte| byte == b'$');
    if fields.next().is_some_and(|field| !matches!(field, [b'#' | b'!', ..])) {
        return None;
    }
    let pattern = parts.next()?;
    let mut options = parts.flat_map(|options| options.split(|&byte| byte == b','));
    let domain = match pattern {
        [domain @ .., b'^', b'|'] | [domain @ .., b'^' | b'/'] => domain.strip_suffix(b".").unwrap_or(domain),
        // Without a separator, these are prefixes of many domains, as in `||ads.` and `||adserver`.
        [.., b'.' | b'-' | b'_'] => return None,
        _ if !pattern.contains(&b'.') => return None,
        _ => pattern,
    };
    let blocks_entire_domain = options.all(|option| ENTIRE_DOMAIN_OPTIONS.contains(&option));
    (blocks_entire_domain && is_host_name(domain) && !domain.starts_with(b".")).then_some(domain)
}
