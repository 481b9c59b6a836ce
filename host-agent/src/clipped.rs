//! Text of any length, kept in bounded memory: its start, its end, and a mark at the cut.

use std::collections::VecDeque;

/// The bytes kept at each end.
const KEPT: usize = 32 * 1024;

/// Collects bytes and keeps the first and last 32 KiB.
#[derive(Clone, Debug, Default)]
pub struct Clipped {
    start: Vec<u8>,
    end: VecDeque<u8>,
    cut: u64,
}

impl Clipped {
    /// Appends `bytes`.
    pub fn push(&mut self, bytes: &[u8]) {
        let (start, rest) = bytes.split_at(bytes.len().min(KEPT - self.start.len()));
        self.start.extend_from_slice(start);
        if rest.is_empty() {
            return;
        }
        let (dropped, end) = rest.split_at(rest.len().saturating_sub(KEPT));
        let displaced = (self.end.len() + end.len()).saturating_sub(KEPT);
        self.end.drain(..displaced);
        self.end.extend(end);
        self.cut += (dropped.len() + displaced) as u64;
    }

    /// Whether nothing was pushed.
    pub fn is_empty(&self) -> bool {
        self.start.is_empty()
    }

    /// Whether the bytes that are kept hold `wanted`.
    pub fn holds(&self, wanted: &str) -> bool {
        // No text holds this byte, so no match spans the cut.
        let cut = (self.cut > 0).then_some(&0xff);
        let kept = Vec::from_iter(self.start.iter().chain(cut).chain(&self.end).copied());
        memchr::memmem::find(&kept, wanted.as_bytes()).is_some()
    }

    /// Empties the collector and returns its text. Invalid UTF-8 becomes U+FFFD.
    pub fn take(&mut self) -> String {
        let Self {
            mut start,
            end,
            cut,
        } = std::mem::take(self);
        if cut > 0 {
            start.extend_from_slice(format!("\n[... {cut} bytes cut ...]\n").as_bytes());
        }
        start.extend(end);
        String::from_utf8(start)
            .unwrap_or_else(|bad| String::from_utf8_lossy(bad.as_bytes()).into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_text_is_whole() {
        let mut text = Clipped::default();
        text.push(&[b'a'; 2 * KEPT]);
        assert_eq!(text.take(), "a".repeat(2 * KEPT));
        assert!(text.is_empty());
    }

    #[test]
    fn a_cut_is_marked_and_keeps_both_ends_however_the_bytes_arrive() {
        let bytes = format!("first{}last", "x".repeat(5 * KEPT));
        for size in [1, 1000, bytes.len()] {
            let mut text = Clipped::default();
            bytes.as_bytes().chunks(size).for_each(|c| text.push(c));
            assert!(text.holds("xlast") && !text.holds("cut"));
            let text = text.take();
            assert!(text.starts_with("first") && text.ends_with("last"));
            assert!(text.contains(&format!("[... {} bytes cut ...]", 3 * KEPT + 9)));
        }
    }
}
