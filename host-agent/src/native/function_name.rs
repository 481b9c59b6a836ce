//! Matches the names of functions in `allow_leaks`.
//!
//! A *plain* name has no generic arguments, trait or closure in it. So a rule holds for every
//! instance of a function, under either of Rust's manglings, and never for a function that is
//! merely instantiated with the type that the rule names.

use wildmatch::WildMatch;

/// `<sched::Queue<T> as Push>::push::<U>::{closure#0}` as `sched::Queue::push`.
pub fn plain(name: &str) -> String {
    let name = name.replace("->", "");
    let (mut kept, mut depth) = (String::new(), 0usize);
    let (mut in_type, name) = match name.strip_prefix('<') {
        Some(rest) => (true, rest),
        None => (false, &*name),
    };
    for (at, letter) in name.char_indices() {
        match letter {
            ' ' if depth == 0 && in_type && name[at..].starts_with(" as ") => {
                (depth, in_type) = (1, false);
            }
            '<' | '{' => depth += 1,
            '>' | '}' => depth = depth.saturating_sub(1),
            _ if depth == 0 => kept.push(letter),
            _ => {}
        }
    }
    Vec::from_iter(kept.split("::").filter(|segment| !segment.is_empty())).join("::")
}

/// Whether `pattern` is the whole of the plain name `function`, or the part after any `::` in it.
pub fn matches(pattern: &str, function: &str) -> bool {
    let pattern = plain(pattern);
    let tails = function
        .match_indices("::")
        .map(|(at, _)| &function[at + 2..]);
    let mut names = [function].into_iter().chain(tails);
    let wildcard = WildMatch::new(&pattern);
    pattern.contains(char::is_alphabetic) && names.any(|name| wildcard.matches(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_whole_segments_at_the_end_however_the_name_is_mangled() {
        for name in [
            "os::sched::Queue<T>::push",
            "os::sched::Queue<T>::push::{{closure}}",
            "<os::sched::Queue<fs::File>>::push::<fn() -> fs::File>",
            "<os::sched::Queue<<A as B>::C> as fs::Sink<u8>>::push::{closure#1}",
        ] {
            let function = plain(name);
            assert_eq!(function, "os::sched::Queue::push");
            for pattern in [name, "push", "Queue<U>::push", "Q*::push", "sched::*"] {
                assert!(matches(pattern, &function), "{pattern}");
            }
            for pattern in ["ush", "sched", "fs::*", "push_back", "Push", "*<T>"] {
                assert!(!matches(pattern, &function), "{pattern}");
            }
        }
    }
}
