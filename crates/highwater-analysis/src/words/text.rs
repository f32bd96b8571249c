//! Figures and names as people read them.

pub use highwater_status::text::size as bytes;

use highwater_status::text::{digits, spell_out_controls};
use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

/// The most characters of a name or message that are shown. Every scope's path fits.
const MAX_CHARS: usize = 600;

/// A change of bytes, with its sign.
pub fn change(change: impl Into<i128>) -> String {
    let change: i128 = change.into();
    let size = bytes(change.unsigned_abs().try_into().unwrap_or(u64::MAX));
    match change.signum() {
        1 => format!("+{size}"),
        -1 => format!("-{size}"),
        _ => size,
    }
}

/// A time span, to three digits.
pub fn duration(seconds: f64) -> String {
    match seconds {
        ..=0.0 => "0 s".into(),
        ..0.000_999_5 => format!("{:.0} µs", seconds * 1e6),
        ..0.9995 => format!("{} ms", digits(seconds * 1e3)),
        ..120.0 => format!("{} s", digits(seconds)),
        _ => age(seconds),
    }
}

/// A time span, to the nearest whole unit.
pub fn age(seconds: f64) -> String {
    match seconds {
        ..=0.0 => "0 s".into(),
        ..120.0 => format!("{seconds:.0} s"),
        ..7200.0 => format!("{:.0} min", seconds / 60.0),
        ..172_800.0 => format!("{:.0} h", seconds / 3600.0),
        _ => format!("{} days", (seconds / 86_400.0).round() as u32),
    }
}

/// Seconds since the Unix epoch as `2027-01-31 09:05:00 UTC`, unless the time is unset or absurd.
pub fn date(seconds: f64) -> Option<String> {
    const YEAR_9000: f64 = 2.2e11;
    let since = (1.0..YEAR_9000).contains(&seconds).then_some(seconds)?;
    let time = humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs_f64(since));
    Some(time.to_string().replace('T', " ").replace('Z', " UTC"))
}

/// `part` over `whole`, from 0 to 1 whatever a file claims.
pub fn fraction(part: u64, whole: u64) -> f64 {
    (part as f64 / whole.max(1) as f64).min(1.0)
}

/// `part` as a share of `whole`, such as `42%` or `<0.1%`.
pub fn percent(part: u64, whole: u64) -> String {
    match fraction(part, whole) * 100.0 {
        ..=0.0 => "0%".into(),
        ..0.1 => "<0.1%".into(),
        share @ ..9.95 => format!("{share:.1}%"),
        share => format!("{share:.0}%"),
    }
}

/// `1 step`, `2 steps`.
pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// A step's tags as `shard=7, tokens=4096`, if it has any.
pub fn tag_list(tags: &BTreeMap<String, String>) -> Option<String> {
    const MAX_TAGS: usize = 16;
    let pair = |(key, value): (&String, &String)| format!("{}={}", plain(key), plain(value));
    let pairs: Vec<_> = tags.iter().take(MAX_TAGS).map(pair).collect();
    (!pairs.is_empty()).then(|| pairs.join(", "))
}

/// Puts a user's text on one line, and escapes the characters that would control a terminal or
/// reorder the text around them. It leaves markup alone, because the templates escape that.
pub fn plain(text: &str) -> String {
    spell_out_controls(&shorten(text, MAX_CHARS))
}

/// Cuts a text to `limit` characters by leaving out its middle, since paths differ at both ends.
fn shorten(text: &str, limit: usize) -> String {
    if text.len() <= limit || text.chars().nth(limit).is_none() {
        return text.into();
    }
    let kept = limit.saturating_sub(1);
    let head = text.chars().take(kept / 2);
    let tail: Vec<char> = text.chars().rev().take(kept - kept / 2).collect();
    head.chain(['…']).chain(tail.into_iter().rev()).collect()
}

/// A scope's path, with its layer's class if that is known: `3 (GELU)`.
pub fn layer(path: &str, class: Option<&str>) -> String {
    plain(&class.map_or_else(|| path.to_owned(), |class| format!("{path} ({class})")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_round_into_the_next_unit() {
        let sizes = [0, 1023, 1024, 10_239, (1 << 20) - 1, 6651 << 20, u64::MAX];
        let texts = [
            "0 B", "1023 B", "1.00 KiB", "10.0 KiB", "1.00 MiB", "6.50 GiB", "16.0 EiB",
        ];
        assert_eq!(sizes.map(bytes), texts);
        assert_eq!(change(i64::MIN), "-8.00 EiB");
    }

    #[test]
    fn times_take_a_fitting_unit() {
        let times = [-1.0, 50e-6, 0.0773, 0.9999, 600.0, 1e300];
        let texts = [
            "0 s",
            "50 µs",
            "77.3 ms",
            "1.00 s",
            "10 min",
            "4294967295 days",
        ];
        assert_eq!(times.map(duration), texts);
    }

    #[test]
    fn dates_are_in_utc() {
        assert_eq!(date(1_798_000_000.25).unwrap(), "2026-12-23 04:26:40 UTC");
        assert_eq!(
            [0.0, -1e308, 1e308, f64::NAN].map(date),
            [const { None }; 4]
        );
    }

    #[test]
    fn names_keep_emoji_and_lose_their_controls() {
        assert_eq!(
            plain("a\"🔥\n\x1b[2J\u{202e}"),
            r#"a"🔥\n\u{1b}[2J\u{202e}"#
        );
        assert_eq!(shorten("blocks.11.attn", 9), "bloc…attn");
        assert_eq!(shorten("ééé", 3), "ééé");
    }
}
