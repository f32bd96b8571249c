//! Users' text as the value of a label.

use std::borrow::Cow;

/// Spells out each character that would steer a terminal, break a line or reorder its neighbours,
/// as in `\n` or `\u{1b}`. Labels end up in alerts, chat messages and terminals.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unprintable) {
        return text.into();
    }
    let mut spelt = String::new();
    for character in text.chars() {
        if is_unprintable(character) {
            spelt.extend(character.escape_default());
        } else {
            spelt.push(character);
        }
    }
    spelt.into()
}

fn is_unprintable(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Appends `name="value",` to a series. An empty label is left out, which to Prometheus is the same.
pub fn write(series: &mut String, name: &str, value: &str) {
    if value.is_empty() {
        return;
    }
    series.push_str(name);
    series.push_str("=\"");
    let is_plain = |byte| matches!(byte, b' '..=b'~') & (byte != b'"') & (byte != b'\\');
    // Unlike `all`, a fold has no early exit, so the compiler can check many bytes at once.
    if value
        .bytes()
        .fold(true, |plain, byte| plain & is_plain(byte))
    {
        series.push_str(value);
    } else {
        series.push_str(&printable(value).replace('\\', r"\\").replace('"', "\\\""));
    }
    series.push_str("\",");
}
