//! Parsing and formatting of human-readable counts, rates and sizes.

use indicatif::HumanBytes;

/// Each variant names the form that was expected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum QuantityError {
    #[error("expected a positive integer, such as 2500000, 2.5M or 1B")]
    Count,
    #[error("expected a rate between 0 and 1, such as 0.001 or 0.1%")]
    Rate,
    #[error("expected an integer with a unit, such as 1536mb or 2gb")]
    Size,
}

/// Accepts forms such as `2500`, `2,500`, `2.5k` and `1e9`.
pub(super) fn parse_count(text: &str) -> Result<u64, QuantityError> {
    let text = text.to_ascii_lowercase();
    let number = text.trim_end_matches(char::is_alphabetic);
    let exponent = match &text[number.len()..] {
        "" => "",
        "k" => "e3",
        "m" => "e6",
        "b" | "g" => "e9",
        "t" => "e12",
        _ => return Err(QuantityError::Count),
    };
    // Before a unit, or before a group that does not have three digits, a comma may be a decimal separator.
    let has_thousands_separators =
        exponent.is_empty() && number.split(',').skip(1).all(|group| group.len() == 3);
    let number = if has_thousands_separators { number.replace(',', "") } else { number.into() };
    match format!("{}{exponent}", number.replace('_', "")).parse::<f64>() {
        Ok(count) if count >= 1.0 && count.fract() == 0.0 => Ok(count as u64),
        _ => Err(QuantityError::Count),
    }
}

/// Accepts forms such as `0.001`, `1e-3` and `0.1%`.
pub(super) fn parse_rate(text: &str) -> Result<f64, QuantityError> {
    let rate = text.strip_suffix('%').map_or_else(|| text.parse(), |percent| format!("{percent}e-2").parse());
    rate.ok().filter(|&rate| rate > 0.0 && rate < 1.0).ok_or(QuantityError::Rate)
}

/// Accepts the units of `maxmemory` and those that [`format_size`] prints.
pub(super) fn parse_size(text: &str) -> Result<u64, QuantityError> {
    crate::config::parse_size(&text.to_ascii_lowercase().replace("ib", "b"))
        .filter(|&bytes| bytes > 0)
        .ok_or(QuantityError::Size)
}

pub(super) fn format_size(bytes: u64) -> String {
    HumanBytes(bytes).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_are_parsed_exactly_or_rejected() {
        for text in ["1100000", "1,100,000", "1_100_000", "1.1M", "1100k", "1.1e6", "0.0011b"] {
            assert_eq!(parse_count(text), Ok(1_100_000), "{text}");
        }
        for text in ["", "0", "-5", "1.5", "1,5", "1,500M", "5mb", "inf", "nan"] {
            assert!(parse_count(text).is_err(), "{text}");
        }
        assert_eq!(["0.07%", "7e-4", "0.0007"].map(parse_rate), [Ok(0.0007); 3]);
        assert!(["0", "1", "100%", "nan", "%"].iter().all(|text| parse_rate(text).is_err()));
        assert_eq!(["2GiB", "2gb", "2048 MB"].map(parse_size), [Ok(2 << 30); 3]);
    }
}
