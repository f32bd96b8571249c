//! How large a status file may be, and how a writer keeps within that.

use crate::fit;
use crate::status::Status;

/// `{},` takes three bytes in a file and hundreds in memory, so readers also count the records.
pub(crate) const MAX_RECORDS: usize = 150_000;

/// An upper bound on the number of records in some JSON.
pub(crate) fn records_in(json: &[u8]) -> usize {
    // Serde also takes `[]` for a record.
    let is_start = |byte: &&u8| matches!(byte, b'{' | b'[');
    json.iter().filter(is_start).count()
}

/// The JSON of `status`, without as many of its smallest rows as must go for it to take at most
/// `max_bytes`, and for readers to accept it.
pub(crate) fn readable_json(status: &Status, max_bytes: u64) -> Vec<u8> {
    fit::to_json(status, Status::to_json, |json| {
        let records = (json.len() > MAX_RECORDS).then(|| records_in(json));
        let by_records = records.unwrap_or(0) as f64 / MAX_RECORDS as f64;
        by_records.max(json.len() as f64 / max_bytes as f64)
    })
}
