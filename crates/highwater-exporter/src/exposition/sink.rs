//! Where a scrape's text goes.

/// The body of a response.
pub trait Sink {
    /// Appends text.
    fn write(&mut self, text: &str);

    /// Appends text that later scrapes are likely to repeat. Equal keys must mean equal text.
    fn write_with_key(&mut self, _key: u64, text: &str) {
        self.write(text);
    }

    /// Appends the text that an earlier scrape wrote with this key. Returns false if the sink has
    /// not kept it.
    fn repeat(&mut self, _key: u64) -> bool {
        false
    }
}

/// Plain text is cheaper to write again than to keep.
impl Sink for Vec<u8> {
    fn write(&mut self, text: &str) {
        self.extend_from_slice(text.as_bytes());
    }
}
