//! The two formats in which Redis converts a Lua number to text.

/// Redis writes an integer up to this magnitude with all of its digits.
const MAX_EXACT_INTEGER: u64 = 1 << 62;
const JSON_SIGNIFICANT_DIGITS: usize = 14;

/// Returns `number` if it is an integer that `redis.call` writes with all of its digits. `-0` becomes 0.
#[inline]
#[expect(clippy::float_cmp, reason = "the conversion must be exact")]
pub(super) fn convert_to_exact_integer(number: f64) -> Option<i64> {
    let integer = number as i64;
    (integer as f64 == number && integer.unsigned_abs() <= MAX_EXACT_INTEGER).then_some(integer)
}

/// Formats an argument of `redis.call`, with the fewest digits that identify `number`.
pub(super) fn format_call_number(number: f64) -> String {
    if number.is_nan() {
        return if number.is_sign_negative() { "-nan" } else { "nan" }.to_owned();
    }
    if number.is_infinite() {
        return number.to_string();
    }
    if let Some(integer) = convert_to_exact_integer(number) {
        return integer.to_string();
    }
    // The rules below choose positional notation for all of these, which are most of the fractions in scripts.
    if (1e-3..1e4).contains(&number.abs()) {
        return number.to_string();
    }
    let scientific = format!("{number:e}");
    let (mantissa, exponent) = split_exponent(&scientific);
    let digit_count = mantissa.bytes().filter(u8::is_ascii_digit).count() as i32;
    let last_digit_exponent = exponent + 1 - digit_count;
    // Positional notation has at most 7 trailing zeros, and at most 6 decimals unless `exponent` is small.
    if (-6..=7).contains(&last_digit_exponent) || exponent.abs() <= 3 {
        number.to_string()
    } else {
        format!("{mantissa}e{exponent:+}")
    }
}

/// Formats a finite `number` as C's `%.14g` does.
pub(super) fn format_json_number(number: f64) -> String {
    // If the shortest text that identifies the number needs no rounding, it is the result, and far faster to compute.
    if (1e-4..1e14).contains(&number.abs())
        && let shortest = number.to_string()
        && shortest.len() <= JSON_SIGNIFICANT_DIGITS
    {
        return shortest;
    }
    let max_exponent = JSON_SIGNIFICANT_DIGITS - 1;
    let scientific = format!("{number:.max_exponent$e}");
    let (mantissa, exponent) = split_exponent(&scientific);
    if (-4..=max_exponent as i32).contains(&exponent) {
        let decimal_count = (max_exponent as i32 - exponent) as usize;
        trim_fraction(&format!("{number:.decimal_count$}")).to_owned()
    } else {
        format!("{}e{exponent:+03}", trim_fraction(mantissa))
    }
}

fn split_exponent(scientific: &str) -> (&str, i32) {
    let (mantissa, exponent) = scientific.split_once('e').expect("a finite number has an exponent");
    (mantissa, exponent.parse().expect("the exponent is an integer"))
}

/// Removes trailing zeros after the decimal point, and the point if no digit follows it.
fn trim_fraction(decimal: &str) -> &str {
    if decimal.contains('.') { decimal.trim_end_matches('0').trim_end_matches('.') } else { decimal }
}
