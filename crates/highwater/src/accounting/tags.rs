//! The tags that a user gives to a step.

use std::collections::BTreeMap;
use std::fmt;

pub(crate) const MAX_TAGS: usize = 16;
const MAX_KEY_BYTES: usize = 64;
const MAX_VALUE_BYTES: usize = 256;

#[derive(Clone, Debug, Default)]
pub(crate) struct Tags(pub BTreeMap<String, String>);

impl Tags {
    /// Sets a tag, cut to the limits. Returns false if there are too many others.
    pub fn set(&mut self, key: &str, value: &str) -> bool {
        let key = &key[..key.floor_char_boundary(MAX_KEY_BYTES)];
        let value = &value[..value.floor_char_boundary(MAX_VALUE_BYTES)];
        let has_room = self.0.len() < MAX_TAGS || self.0.contains_key(key);
        if has_room {
            self.0.insert(key.to_owned(), value.to_owned());
        }
        has_room
    }
}

/// `epoch=2 tokens=4096`
impl fmt::Display for Tags {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, (key, value)) in self.0.iter().enumerate() {
            let space = if index > 0 { " " } else { "" };
            write!(f, "{space}{key}={value}")?;
        }
        Ok(())
    }
}
