//! Users' text as the value of a label.
//!
//! Labels end up in alerts, chat messages and terminals, so their control characters are spelt out.

use highwater_status::text::spell_out_controls;

/// The longest label value, in bytes. A trainer's own scope paths are shorter.
const MAX_BYTES: usize = 512;

/// Makes `text` what a series will show: printable, and no longer than the limit.
pub fn clean(text: &mut String) {
    // The first cut bounds the work, and the second makes up for what the escapes have added.
    text.truncate(text.floor_char_boundary(MAX_BYTES));
    if !is_plain(text) {
        *text = spell_out_controls(text);
        text.truncate(text.floor_char_boundary(MAX_BYTES));
    }
}

/// Appends `name="value",` to a series. An empty label is left out, which to Prometheus is the same.
pub fn write(series: &mut String, name: &str, value: &str) {
    if value.is_empty() {
        return;
    }
    series.push_str(name);
    series.push_str("=\"");
    if is_plain(value) {
        series.push_str(value);
    } else {
        let printable = spell_out_controls(value);
        series.push_str(&printable.replace('\\', r"\\").replace('"', "\\\""));
    }
    series.push_str("\",");
}

/// Whether the text is printable ASCII that needs no escape, as nearly all labels are.
fn is_plain(text: &str) -> bool {
    let is_plain = |byte| matches!(byte, b' '..=b'~') & (byte != b'"') & (byte != b'\\');
    // Unlike `all`, a fold has no early exit, so the compiler can check many bytes at once.
    text.bytes().fold(true, |all, byte| all & is_plain(byte))
}
