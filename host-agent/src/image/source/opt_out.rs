//! Finds the comments that excuse a line from the policy, and from the check for lost tests.

use std::collections::HashSet;
use std::ops::Range;

use proc_macro2::{TokenStream, TokenTree};

/// Starts a comment that excuses its own line, or the next line of code if it stands alone.
pub const MARKER: &str = "kharness-allow:";

/// The opt-outs of one file. Lines count from 1.
#[derive(Default)]
pub struct OptOuts {
    covered: HashSet<usize>,
    /// The lines of those that give no reason.
    pub without_reason: Vec<usize>,
}

impl OptOuts {
    /// Finds those in a file's text.
    pub fn find(text: &str) -> Self {
        let mut found = Self::default();
        if !text.contains(MARKER) {
            return found;
        }
        let mut literals = Vec::new();
        collect_literals(text.parse().unwrap_or_default(), &mut literals);
        // Outside a literal, only a comment can hold the marker and its slashes.
        let in_comment = |at: usize| {
            let next = literals.partition_point(|literal| literal.end <= at);
            literals.get(next).is_none_or(|literal| at < literal.start)
        };
        let (mut offset, mut waiting) = (0, false);
        for (number, line) in (1..).zip(text.split_inclusive('\n')) {
            let mut markers = line.match_indices(MARKER).map(|(at, _)| at);
            let marker = markers.find(|&at| line[..at].contains("//") && in_comment(offset + at));
            match marker.map(|at| line[at + MARKER.len()..].trim()) {
                Some("") => found.without_reason.push(number),
                Some(_) => waiting = true,
                None => {}
            }
            if waiting && !line.trim_start().starts_with("//") {
                found.covered.insert(number);
                waiting = false;
            }
            offset += line.len();
        }
        found
    }

    /// Whether a comment excuses this line.
    pub fn covers(&self, line: usize) -> bool {
        self.covered.contains(&line)
    }
}

fn collect_literals(tokens: TokenStream, literals: &mut Vec<Range<usize>>) {
    for token in tokens {
        match token {
            TokenTree::Literal(literal) => literals.push(literal.span().byte_range()),
            TokenTree::Group(group) => collect_literals(group.stream(), literals),
            TokenTree::Ident(_) | TokenTree::Punct(_) => {}
        }
    }
}
