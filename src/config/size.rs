//! The notation for sizes, which settings, sources and the command line share.

/// Parses a byte count with Redis's units: `k` is 1,000 and `kb` is 1,024.
pub(crate) fn parse_size(text: &str) -> Option<u64> {
    let text = text.to_ascii_lowercase();
    let digit_count = text.bytes().take_while(u8::is_ascii_digit).count();
    let (digits, unit) = text.split_at(digit_count);
    let unit = unit.trim();
    let (prefix, base) = unit.strip_suffix('b').map_or((unit, 1000u64), |prefix| (prefix, 1024));
    let exponent = ["", "k", "m", "g", "t"].iter().position(|&candidate| candidate == prefix)?;
    digits.parse::<u64>().ok()?.checked_mul(base.pow(exponent as u32))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parse_size_accepts_redis_units() {
        let sizes = ["7", "2k", "2KB", "3 gb", "1.5gb", "mb", "-1", "99999999999tb"].map(parse_size);
        assert_eq!(sizes, [Some(7), Some(2000), Some(2048), Some(3 << 30), None, None, None, None]);
    }
}
