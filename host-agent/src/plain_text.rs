//! Turns a line from a kernel into text that cannot steer a terminal or pose as a result.

use std::borrow::Cow;

/// What stands before each line of a kernel's text. Nothing behind it counts as a result.
pub const GUTTER: &str = "  | ";

/// One line without its escape sequences, and with any other control character spelled out.
pub fn plain(line: &str) -> Cow<'_, str> {
    let printable = |all, byte| all & matches!(byte, b' '..=b'~');
    if line.bytes().fold(true, printable) {
        return line.into();
    }
    let mut plain = String::with_capacity(line.len());
    for part in anstream::adapter::strip_str(line.trim_matches('\r')) {
        for character in part.chars() {
            if is_hazard(character) {
                plain.extend(character.escape_default());
            } else {
                plain.push(character);
            }
        }
    }
    plain.into()
}

/// Controls, line separators, marks that reorder a line, and what XML forbids.
fn is_hazard(character: char) -> bool {
    character != '\t' && character.is_control()
        || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
}
