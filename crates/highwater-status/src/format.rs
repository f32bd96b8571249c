//! What the JSON formats share: a name and a version, and room for later releases' entries.

use crate::error::ReadError;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// The name and the current version of a JSON format.
pub(crate) struct Format {
    pub name: &'static str,
    pub version: u64,
}

/// A value with its format's name and version in front.
#[derive(serde::Serialize)]
pub(crate) struct Tagged<'a, T> {
    format: &'static str,
    version: u64,
    #[serde(flatten)]
    value: &'a T,
}

impl Format {
    pub fn tag<'a, T>(&self, value: &'a T) -> Tagged<'a, T> {
        Tagged {
            format: self.name,
            version: self.version,
            value,
        }
    }

    pub fn parse<T: DeserializeOwned>(&self, json: &[u8]) -> Result<T, ReadError> {
        serde_json::from_slice(self.check(json)?).map_err(damaged)
    }

    /// Like `parse`, but if the file has a name from a later release, `prune` first gets to remove
    /// the entries that hold one.
    pub fn parse_or_prune<T: DeserializeOwned>(
        &self,
        json: &[u8],
        prune: impl FnOnce(&mut Value),
    ) -> Result<T, ReadError> {
        if let Some(parsed) = self.parse_as_written(json) {
            return Ok(parsed);
        }
        let json = self.check(json)?;
        let parsed = match serde_json::from_slice(json) {
            Err(error) if is_unknown_name(&error) => {
                serde_json::from_slice(json).and_then(|mut value| {
                    prune(&mut value);
                    serde_json::from_value(value)
                })
            }
            other => other,
        };
        parsed.map_err(damaged)
    }

    /// Parses a sound file that begins just as this build writes it. That takes one pass where
    /// `check` takes another, and an exporter parses every status at every scrape.
    fn parse_as_written<T: DeserializeOwned>(&self, json: &[u8]) -> Option<T> {
        let Self { name, version } = self;
        json.strip_prefix(format!(r#"{{"format":"{name}","version":{version},"#).as_bytes())?;
        serde_json::from_str(str::from_utf8(json).ok()?).ok()
    }

    /// Checks the name and the version, so that a newer file isn't mistaken for a damaged one.
    fn check<'a>(&self, json: &'a [u8]) -> Result<&'a [u8], ReadError> {
        #[derive(Deserialize)]
        struct Tag {
            format: String,
            version: u64,
        }

        let json = json
            .strip_prefix("\u{feff}".as_bytes())
            .unwrap_or(json)
            .trim_ascii();
        if json.is_empty() {
            return Err(ReadError::Empty);
        }
        let wrong = ReadError::WrongFormat {
            expected: self.name,
        };
        if !json.starts_with(b"{") {
            return Err(wrong);
        }
        match serde_json::from_slice::<Tag>(json) {
            Ok(tag) if tag.format != self.name => Err(wrong),
            Ok(tag) if tag.version > self.version => Err(ReadError::Newer {
                found: tag.version,
                supported: self.version,
            }),
            Ok(_) => Ok(json),
            Err(error) if error.is_eof() => Err(ReadError::CutOff),
            Err(error) if error.is_syntax() => Err(damaged(error)),
            Err(_) => Err(wrong),
        }
    }
}

fn damaged(error: serde_json::Error) -> ReadError {
    ReadError::Damaged(error.to_string())
}

/// Whether the error is about a name that this build doesn't know, such as a new kind of device.
pub(crate) fn is_unknown_name(error: &serde_json::Error) -> bool {
    error.to_string().starts_with("unknown variant")
}

/// Removes the entries with an unknown name from the list at `pointer`.
pub(crate) fn drop_unknown_entries<T: DeserializeOwned>(file: &mut Value, pointer: &str) {
    if let Some(Value::Array(entries)) = file.pointer_mut(pointer) {
        entries.retain(|entry| !T::deserialize(entry).is_err_and(|error| is_unknown_name(&error)));
    }
}
