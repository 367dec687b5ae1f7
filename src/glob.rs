//! Redis's glob patterns over bytes: `*`, `?`, `[a-z]`, `[^a]` and `\`.

use std::cell::OnceCell;

const MAX_PATTERN_BYTES: usize = 1024;
/// Backtracking can take time proportional to the product of the pattern length and the text length. After
/// this many steps per byte of their sum, an [`Automaton`] is used instead.
const MAX_STEPS_PER_BYTE: usize = 8;

/// A bit for each number of elements that a pattern can have, 0 included.
type StateSet = [u64; MAX_PATTERN_BYTES / 64 + 1];

#[derive(Debug, thiserror::Error)]
pub(crate) enum PatternError {
    #[error("pattern is longer than {MAX_PATTERN_BYTES} bytes")]
    TooLong,
}

pub(crate) struct Pattern<'a> {
    source: &'a [u8],
    automaton: OnceCell<Box<Automaton>>,
}

impl<'a> Pattern<'a> {
    pub fn new(pattern: &'a [u8]) -> Result<Self, PatternError> {
        if pattern.len() > MAX_PATTERN_BYTES {
            return Err(PatternError::TooLong);
        }
        Ok(Self { source: pattern, automaton: OnceCell::new() })
    }

    /// Takes time linear in the length of `text`.
    pub fn matches(&self, text: &[u8]) -> bool {
        let max_steps = MAX_STEPS_PER_BYTE * (self.source.len() + text.len());
        match_by_backtracking(self.source, text, max_steps).unwrap_or_else(|| {
            self.automaton.get_or_init(|| Box::new(Automaton::new(self.source))).matches(text)
        })
    }
}

/// Needs no setup and usually ends early. Returns `None` after reading `max_steps` bytes of `pattern`.
fn match_by_backtracking(mut pattern: &[u8], mut text: &[u8], mut max_steps: usize) -> Option<bool> {
    // Only the most recent `*` ever needs to consume more of `text`.
    let mut backtrack_point = None;
    loop {
        match (pattern, text) {
            ([b'*'], _) | ([], []) => return Some(true),
            ([b'*', remaining_pattern @ ..], _) => {
                (pattern, backtrack_point) = (remaining_pattern, Some((remaining_pattern, text)));
                continue;
            }
            (_, [byte, remaining_text @ ..])
                if let Some((is_match, remaining_pattern)) = match_element(pattern, *byte) =>
            {
                max_steps = max_steps.checked_sub(pattern.len() - remaining_pattern.len())?;
                if is_match {
                    (pattern, text) = (remaining_pattern, remaining_text);
                    continue;
                }
            }
            _ => {}
        }
        let Some((after_star, [_, remaining_text @ ..])) = backtrack_point else { return Some(false) };
        (pattern, text, backtrack_point) = (after_star, remaining_text, Some((after_star, remaining_text)));
    }
}

/// A bit-parallel nondeterministic automaton. In state `n`, the first `n` elements other than stars have matched.
struct Automaton {
    /// For each byte value, the states that the byte can enter from the preceding state.
    transitions: Vec<StateSet>,
    /// The states that a star follows, which any byte keeps active.
    loops: StateSet,
    final_state: usize,
}

impl Automaton {
    fn new(mut pattern: &[u8]) -> Self {
        let mut transitions = vec![StateSet::default(); 256];
        let mut loops = StateSet::default();
        let mut state = 0;
        while let Some((_, remaining_pattern)) = match_element(pattern, 0) {
            if pattern[0] == b'*' {
                loops[state / 64] |= 1 << (state % 64);
            } else {
                state += 1;
                for (byte, states) in (0..=u8::MAX).zip(&mut transitions) {
                    let is_match = match_element(pattern, byte).is_some_and(|(is_match, _)| is_match);
                    states[state / 64] |= u64::from(is_match) << (state % 64);
                }
            }
            pattern = remaining_pattern;
        }
        Self { transitions, loops, final_state: state }
    }

    fn matches(&self, text: &[u8]) -> bool {
        let last_word_index = self.final_state / 64;
        let mut active_states = StateSet::default();
        active_states[0] = 1;
        for &byte in text {
            let enterable_states = &self.transitions[usize::from(byte)];
            let mut carry = 0;
            for (index, word) in active_states[..=last_word_index].iter_mut().enumerate() {
                (*word, carry) =
                    ((*word << 1 | carry) & enterable_states[index] | *word & self.loops[index], *word >> 63);
            }
        }
        active_states[last_word_index] >> (self.final_state % 64) & 1 == 1
    }
}

/// Returns whether the first element of `pattern` matches `byte`, and the remaining pattern.
fn match_element(pattern: &[u8], byte: u8) -> Option<(bool, &[u8])> {
    Some(match pattern {
        [] => return None,
        [b'?', remaining_pattern @ ..] => (true, remaining_pattern),
        [b'[', b'^', class @ ..] => {
            let (is_in_class, remaining_pattern) = match_class(class, byte);
            (!is_in_class, remaining_pattern)
        }
        [b'[', class @ ..] => match_class(class, byte),
        [b'\\', literal, remaining_pattern @ ..] | [literal, remaining_pattern @ ..] => {
            (*literal == byte, remaining_pattern)
        }
    })
}

/// Returns whether `byte` is a member of `class`, and the pattern after the closing `]`.
fn match_class(mut class: &[u8], byte: u8) -> (bool, &[u8]) {
    let mut is_in_class = false;
    loop {
        let (low, high);
        (low, high, class) = match class {
            [] => return (is_in_class, class),
            [b']', remaining_pattern @ ..] => return (is_in_class, remaining_pattern),
            [b'\\', member, remaining_pattern @ ..] => (member, member, remaining_pattern),
            [from, b'-', to, remaining_pattern @ ..] => (from.min(to), from.max(to), remaining_pattern),
            [member, remaining_pattern @ ..] => (member, member, remaining_pattern),
        };
        is_in_class |= (*low..=*high).contains(&byte);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded_cases(2000))]

        #[test]
        fn the_automaton_agrees_with_backtracking(
            pattern in r"(a|b|\*|\*|\?|\[|\]|\^|-|\\){0,6}",
            text in r"[ab*\]]{0,5}",
            prefix_length in 56..66usize,
        ) {
            // The prefix moves the states across a word boundary.
            let [pattern, text] = [pattern, text].map(|end| ("a".repeat(prefix_length) + &end).into_bytes());
            let expected = match_by_backtracking(&pattern, &text, usize::MAX);
            prop_assert_eq!(Some(Automaton::new(&pattern).matches(&text)), expected);
        }
    }

    #[test]
    fn a_pattern_with_quadratic_backtracking_uses_the_automaton() {
        let text = "a".repeat(4096);
        for source in [format!("*{}b", "a".repeat(1022)), format!("*[{}]", "b".repeat(1021))] {
            let pattern = Pattern::new(source.as_bytes()).unwrap();
            assert!(!pattern.matches(text.as_bytes()) && pattern.matches(format!("{text}b").as_bytes()));
            assert!(pattern.automaton.get().is_some());
        }
    }

    #[test]
    fn patterns_follow_redis() {
        let cases = [
            ("h?llo", "hello", "hllo"),
            ("h*l*o", "heellllo", "hellox"),
            ("h[ae]llo", "hallo", "hillo"),
            ("h[^e]llo", "hallo", "hello"),
            ("[c-a]*", "b", "d"),
            (r"a\*", "a*", "ab"),
            ("**a", "a", ""),
            ("user:*", "user:", "users"),
            ("*a*ab", "aaab", "ab"),
            (r"[\]]", "]", r"\"),
            ("", "", "a"),
        ];
        for (pattern, matching_text, other_text) in cases {
            let pattern = Pattern::new(pattern.as_bytes()).unwrap();
            assert!(
                pattern.matches(matching_text.as_bytes()) && !pattern.matches(other_text.as_bytes()),
                "{matching_text} {other_text}"
            );
        }
    }
}
