//! Assertions that several test modules share.

#[track_caller]
pub fn assert_contains(text: &str, expected: &str) {
    assert!(text.contains(expected), "expected {expected:?} in:\n{text}");
}

/// Asserts that the measured error rate is at most `rate`, plus three standard deviations of sampling error.
#[track_caller]
pub fn assert_error_rate_within(rate: f64, false_positive_count: usize, probe_count: u64, case: &str) {
    let expected = rate * probe_count as f64;
    let limit = expected + 3.0 * (expected * (1.0 - rate)).sqrt();
    println!("{case}: configured {rate:e}, measured {:e}", false_positive_count as f64 / probe_count as f64);
    assert!(
        false_positive_count as f64 <= limit,
        "{case}: {false_positive_count} false positives, over {limit:.0}"
    );
}
