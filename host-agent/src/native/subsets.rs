//! Which subsets of a power cut's unflushed writes are tried. A subset's *seed* is its index in
//! the list, which depends on nothing but the number of writes.

use std::collections::HashSet;

/// With at most this many writes, every subset is tried.
pub const MOST_EXHAUSTIVE: usize = 6;

/// With more, this many of the latest are singled out, because a commit record is among them.
pub const LATEST: usize = 32;

/// For each subset of `count` writes, which of them survive. In the first, none does.
pub fn subsets(count: usize) -> Vec<Vec<bool>> {
    let subset = |survives: &dyn Fn(usize) -> bool| Vec::from_iter((0..count).map(survives));
    if count <= MOST_EXHAUSTIVE {
        return Vec::from_iter((0..1 << count).map(|mask| subset(&|write| mask >> write & 1 == 1)));
    }
    let mut all = vec![subset(&|_| false), subset(&|_| true)];
    for one in (0..count).rev().take(LATEST) {
        all.push(subset(&|write| write == one));
        all.push(subset(&|write| write != one));
        all.push(subset(&|write| write < one));
    }
    // Two numbers differ in some bit, so each write survives without each other one.
    for bit in 0..=count.ilog2() {
        all.extend([0, 1].map(|value| subset(&|write| write >> bit & 1 == value)));
    }
    let mut seen = HashSet::new();
    all.retain(|subset| seen.insert(subset.clone()));
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_write_survives_without_each_other_one() {
        for count in [0, 1, 2, 6, 7, 8, 33, 64, 65, 200] {
            let all = subsets(count);
            assert!(!all[0].contains(&true) && all.contains(&vec![true; count]));
            assert!(all.len() <= 2 + 3 * LATEST + 16, "{count}");
            for (kept, lost) in (0..count).flat_map(|a| (0..count).map(move |b| (a, b))) {
                assert!(kept == lost || all.iter().any(|it| it[kept] && !it[lost]));
            }
        }
        assert_eq!(subsets(MOST_EXHAUSTIVE).len(), 64);
    }
}
