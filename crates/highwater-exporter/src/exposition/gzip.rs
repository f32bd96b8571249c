//! A gzipped body, made of pieces that later scrapes can use again.
//!
//! Compression is most of a scrape's cost, and most scopes have the same figures in every step.
//! Each piece ends with a full flush, so it refers to no other piece and pieces can be joined in
//! any order. The result is one ordinary gzip member, which every client can read.

use super::sink::Sink;
use flate2::{Compress, Compression, Crc, FlushCompress};
use std::collections::HashMap;
use std::io;

/// The gzip header: deflate, with no name, time or operating system.
const HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];
/// An empty deflate block that is marked as the last.
const LAST_BLOCK: [u8; 2] = [3, 0];

/// The keyed pieces of the latest scrape.
#[derive(Default)]
pub struct PieceCache(HashMap<u64, Piece>);

struct Piece {
    deflated: Box<[u8]>,
    checksum: Crc,
}

/// A gzipped body that is being written.
pub struct Gzip<'a> {
    body: Vec<u8>,
    checksum: Crc,
    compressor: Compress,
    /// The pieces of the previous scrape. Those that this scrape doesn't repeat are dropped with it.
    previous: PieceCache,
    cache: &'a mut PieceCache,
    error: Option<io::Error>,
}

impl<'a> Gzip<'a> {
    pub fn new(cache: &'a mut PieceCache) -> Self {
        Self {
            body: HEADER.into(),
            checksum: Crc::new(),
            compressor: Compress::new(Compression::fast(), false),
            previous: std::mem::take(cache),
            cache,
            error: None,
        }
    }

    pub fn finish(mut self) -> io::Result<Vec<u8>> {
        self.body.extend(LAST_BLOCK);
        self.body.extend(self.checksum.sum().to_le_bytes());
        self.body.extend(self.checksum.amount().to_le_bytes());
        self.error.map_or(Ok(self.body), Err)
    }

    fn compress(&mut self, text: &str) -> Option<Piece> {
        let mut checksum = Crc::new();
        checksum.update(text.as_bytes());
        let mut deflated = Vec::new();
        let start = self.compressor.total_in();
        // The flush is complete once the compressor leaves some room unused.
        while deflated.len() == deflated.capacity() {
            deflated.reserve(text.len() / 4 + 64);
            let rest = &text.as_bytes()[(self.compressor.total_in() - start) as usize..];
            let result = (self.compressor).compress_vec(rest, &mut deflated, FlushCompress::Full);
            if let Err(error) = result {
                self.error = Some(error.into());
                return None;
            }
        }
        Some(Piece {
            deflated: deflated.as_slice().into(),
            checksum,
        })
    }

    fn append(&mut self, piece: &Piece) {
        self.body.extend_from_slice(&piece.deflated);
        self.checksum.combine(&piece.checksum);
    }
}

impl Sink for Gzip<'_> {
    fn write(&mut self, text: &str) {
        if let Some(piece) = self.compress(text) {
            self.append(&piece);
        }
    }

    fn write_with_key(&mut self, key: u64, text: &str) {
        if let Some(piece) = self.compress(text) {
            self.append(&piece);
            self.cache.0.insert(key, piece);
        }
    }

    fn repeat(&mut self, key: u64) -> bool {
        let Some(piece) = self.previous.0.remove(&key) else {
            return false;
        };
        self.append(&piece);
        self.cache.0.insert(key, piece);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::io::Read;

    #[test]
    fn pieces_of_any_size_join_in_any_order() {
        let mut random = fastrand::Rng::with_seed(1);
        // Random letters hardly compress, so the compressor runs out of room. The repeats would
        // tempt it to refer to an earlier piece.
        let texts: Vec<String> = [0, 1, 85, 86, 3000, 200_000]
            .map(|length| (0..length).map(|_| random.alphanumeric()).collect())
            .into_iter()
            .chain(["series 1\n".repeat(50), "series 1\n".repeat(9000)])
            .collect();
        let mut cache = PieceCache::default();
        let mut keys: Vec<usize> = (0..texts.len()).collect();
        for round in 0..3 {
            random.shuffle(&mut keys);
            let (mut gzip, mut expected) = (Gzip::new(&mut cache), String::new());
            for &key in &keys {
                gzip.write("series 1\n");
                assert_eq!(gzip.repeat(key as u64), round > 0);
                if round == 0 {
                    gzip.write_with_key(key as u64, &texts[key]);
                }
                expected.extend(["series 1\n", &texts[key]]);
            }
            let (body, mut text) = (gzip.finish().unwrap(), String::new());
            let mut decoder = flate2::read::GzDecoder::new(&*body);
            decoder.read_to_string(&mut text).unwrap();
            assert!(text == expected);
        }
        drop(Gzip::new(&mut cache));
        assert!(cache.0.is_empty(), "unused pieces are dropped");
    }
}
