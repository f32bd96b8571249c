//! Sizes and users' text, spelt alike in a trainer's messages and in the reports.

/// Bytes in binary units, to three or four digits: `6.50 GiB`.
pub fn size(bytes: u64) -> String {
    const UNITS: [&str; 7] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
    let mut value = bytes as f64;
    let mut unit = 0;
    while value >= 1023.5 {
        value /= 1024.0;
        unit += 1;
    }
    match unit {
        0 => format!("{bytes} B"),
        _ => format!("{} {}", digits(value), UNITS[unit]),
    }
}

/// A positive number, to at least three digits.
pub fn digits(value: f64) -> String {
    match value {
        ..9.995 => format!("{value:.2}"),
        ..99.95 => format!("{value:.1}"),
        _ => format!("{value:.0}"),
    }
}

/// Spells out the characters that could break a line, reorder it or command a terminal.
pub fn spell_out_controls(text: &str) -> String {
    let mut line = String::new();
    for character in text.chars() {
        let reorders = matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        match character.is_control() || reorders {
            true => line.extend(character.escape_default()),
            false => line.push(character),
        }
    }
    line
}
