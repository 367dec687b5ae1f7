//! Parsing and formatting of the values of settings.

use std::fmt::Display;
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use super::error::ValueError;
use super::size::parse_size;

/// The keywords of a setting with their values. The first keyword of a value is its canonical one.
pub(super) type Keywords<T> = [(&'static str, T)];

pub(super) const BOOLEANS: &Keywords<bool> =
    &[("yes", true), ("no", false), ("true", true), ("false", false)];

pub(super) fn parse_in_range<T: FromStr + PartialOrd + Display>(
    text: &str,
    range: RangeInclusive<T>,
) -> Result<T, ValueError> {
    match text.parse() {
        Ok(value) if range.contains(&value) => Ok(value),
        _ => Err(ValueError::Integer { min: range.start().to_string(), max: range.end().to_string() }),
    }
}

pub(super) fn parse_keyword<T: Copy>(text: &str, keywords: &Keywords<T>) -> Result<T, ValueError> {
    match keywords.iter().find(|(keyword, _)| keyword.eq_ignore_ascii_case(text)) {
        Some(&(_, value)) => Ok(value),
        None => Err(ValueError::Keyword(keywords.iter().map(|&(keyword, _)| keyword).collect())),
    }
}

pub(super) fn format_keyword<T: PartialEq>(value: &T, keywords: &Keywords<T>) -> String {
    keywords.iter().find(|(_, candidate)| candidate == value).map_or("", |(keyword, _)| keyword).into()
}

pub(super) fn parse_size_in_range(text: &str, range: RangeInclusive<usize>) -> Result<usize, ValueError> {
    let bytes = parse_size(text).map(|bytes| bytes as usize).filter(|bytes| range.contains(bytes));
    bytes.ok_or(ValueError::SizeInRange { min: *range.start(), max: *range.end() })
}

/// Formats an error rate with three significant digits, in scientific notation if it is below 0.0001.
pub(crate) fn format_rate(rate: f64) -> String {
    let rounded: f64 = format!("{rate:.2e}").parse().unwrap_or(rate);
    if rounded == 0.0 || rounded >= 1e-4 { rounded.to_string() } else { format!("{rounded:e}") }
}

pub(super) fn parse_ip_addresses(text: &str) -> Result<Vec<IpAddr>, ValueError> {
    let fields = text.split([' ', ',']).filter(|field| !field.is_empty());
    match fields.map(str::parse).collect::<Result<Vec<_>, _>>() {
        Ok(addresses) if !addresses.is_empty() => Ok(addresses),
        _ => Err(ValueError::IpAddresses),
    }
}

/// Sets `field` to the path in `text`, or to `None` if `text` is empty.
pub(super) fn set_path(field: &mut Option<PathBuf>, text: &str) -> Result<(), ValueError> {
    if text.contains('\0') {
        return Err(ValueError::Path);
    }
    *field = (!text.is_empty()).then(|| text.into());
    Ok(())
}

pub(super) fn format_path(path: Option<&Path>) -> String {
    path.map_or_default(|path| path.display().to_string())
}
