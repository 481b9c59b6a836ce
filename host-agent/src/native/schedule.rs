//! A race's schedule as two columns of source lines, with time running down.

use std::collections::HashMap;
use std::fmt::Write;
use std::path::Path;

use kharness_protocol::event::Action;

use crate::outcome::Place;
use crate::symbols::{Origin, Symbols};

/// The most characters of a source line that a column shows.
const SOURCE_WIDTH: usize = 56;

/// Functions whose caller says more about a step than their own line does.
const WRAPPERS: [&str; 6] = ["lock", "try_lock", "unlock", "relax", "clone", "deref"];

/// One step of one side. Addresses are as linked, innermost first.
#[derive(Clone, Debug)]
pub struct Step {
    /// Which column it belongs in.
    pub is_b: bool,
    /// What it does.
    pub action: Action,
    /// Where.
    pub frames: Vec<u64>,
}

/// Steps in a row that one side takes on one line.
struct Row {
    is_b: bool,
    label: String,
    place: Option<Place>,
    actions: Vec<Action>,
}

/// The table, with a line break before each of its lines.
pub fn render(steps: &[Step], symbols: &Symbols) -> String {
    let mut sources = HashMap::new();
    let mut lines = Vec::new();
    for row in rows(steps, symbols) {
        let actions = Vec::from_iter(row.actions.iter().map(|action| action.words()));
        lines.push((row.is_b, format!("{}: {}", row.label, actions.join(", "))));
        let Some(Place { file, line }) = row.place else {
            continue;
        };
        let read = |file: &String| std::fs::read_to_string(file).unwrap_or_default();
        let source = sources.entry(file).or_insert_with_key(read);
        if let Some(text) = source.lines().nth(line as usize - 1) {
            lines.push((row.is_b, format!("  {}", shorten(text))));
        }
    }
    let left = lines.iter().filter(|(is_b, _)| !is_b);
    let width = left.fold("side a".len(), |w, (_, text)| w.max(text.chars().count()));
    let mut table = format!("\n  {:width$} | side b", "side a");
    for (is_b, text) in lines {
        _ = match is_b {
            false => write!(table, "\n  {text:width$} |"),
            true => write!(table, "\n  {:width$} | {text}", ""),
        };
    }
    table
}

fn rows(steps: &[Step], symbols: &Symbols) -> Vec<Row> {
    let mut rows = Vec::<Row>::new();
    for step in steps {
        let (label, place) = locate(step, symbols);
        match rows.last_mut() {
            Some(row) if row.is_b == step.is_b && row.label == label => {
                if !row.actions.contains(&step.action) {
                    row.actions.push(step.action);
                }
            }
            _ => rows.push(Row {
                is_b: step.is_b,
                label,
                place,
                actions: vec![step.action],
            }),
        }
    }
    rows
}

/// The innermost line of the kernel's own that is not inside a lock or a smart pointer.
fn locate(step: &Step, symbols: &Symbols) -> (String, Option<Place>) {
    let frames = Vec::from_iter(step.frames.iter().flat_map(|&pc| symbols.frames(pc)));
    let own = frames.iter().filter(|f| f.origin == Origin::Own);
    let (mut wrapper, mut found) = (None, None);
    for frame in own {
        if let Some(place) = frame.place.as_ref().filter(|place| place.line > 0) {
            found = Some((place, wrapper));
            wrapper = (WRAPPERS.iter()).find(|name| frame.function.ends_with(&format!("::{name}")));
            if wrapper.is_none() {
                break;
            }
        }
    }
    let Some((place, wrapper)) = found else {
        let function = frames.first().map(|frame| frame.function.clone());
        return (function.unwrap_or_default(), None);
    };
    let file = Path::new(&place.file).file_name().unwrap_or_default();
    let wrapper = wrapper.map_or_else(String::new, |name| format!(" ({name})"));
    let label = format!("{}:{}{wrapper}", file.display(), place.line);
    (label, Some(place.clone()))
}

fn shorten(source: &str) -> String {
    let words = Vec::from_iter(source.split_whitespace()).join(" ");
    match words.char_indices().nth(SOURCE_WIDTH) {
        Some((end, _)) => format!("{}...", &words[..end]),
        None => words,
    }
}
