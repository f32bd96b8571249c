//! A recording: every event of a few steps, as JSON Lines.
//!
//! The first line is the [`Header`], and each later one an [`Event`]. Memory figures are those of
//! the tracker's main device. Times named `t` are nanoseconds since [`Header::started_at`].
//!
//! ```
//! use highwater_status::recording::{Event, Header, Reader, Writer};
//!
//! let mut file = Vec::new();
//! Writer::new(&mut file, &Header::default())?.write(&Event::Dropped(3))?;
//!
//! let mut reader = Reader::new(file.as_slice())?;
//! assert_eq!(reader.next().transpose()?, Some(Event::Dropped(3)));
//! assert!(reader.next().is_none());
//! assert!(reader.is_cut_short(), "no `end` event was written");
//! # Ok::<(), highwater_status::ReadError>(())
//! ```

mod event;
mod version_1;

pub use event::{
    Chunk, ChunkOp, Device, Enter, Event, Header, Leave, Ledger, Name, Period, Piece, Region,
    Sample, Totals,
};

use crate::error::ReadError;
use crate::evidence::Evidence;
use crate::fit;
use crate::format::{Format, is_unknown_name};
use serde::de::IgnoredAny;
use std::collections::BTreeMap;
use std::io::{self, BufRead, Read, Write};

const FORMAT: Format = Format {
    name: "highwater-recording",
    version: 2,
};
const MAX_LINE_BYTES: u64 = 64 << 10;

/// Writes a recording. See the [module](self) for an example.
#[derive(Debug)]
pub struct Writer<W>(W);

impl<W: Write> Writer<W> {
    /// Starts a recording by writing its header. `sink` should be buffered.
    pub fn new(sink: W, header: &Header) -> io::Result<Self> {
        let mut writer = Self(sink);
        writer.line(&serde_json::to_vec(&FORMAT.tag(header))?)?;
        Ok(writer)
    }

    /// Adds one event. One that is too long for a line loses its smallest rows or findings.
    pub fn write(&mut self, event: &Event) -> io::Result<()> {
        // Serializing to memory fails only on a map whose keys aren't strings.
        let encode = |event: &Event| serde_json::to_vec(event).unwrap_or_default();
        // The line must stay below the limit, even after a conversion to CRLF.
        let fullness = |json: &[u8]| (json.len() + 3) as f64 / MAX_LINE_BYTES as f64;
        self.line(&fit::to_json(event, encode, fullness))
    }

    /// Adds the trainer's evidence, in pieces. A reader takes the last whole one.
    pub fn write_evidence(&mut self, evidence: &Evidence) -> io::Result<()> {
        let file = evidence
            .to_json_lines(Evidence::MAX_BYTES)
            .unwrap_or_default();
        let mut rest = str::from_utf8(&file).unwrap_or_default();
        let mut pieces = Vec::new();
        while !rest.is_empty() {
            // Escaping can double a piece's length.
            let (piece, after) =
                rest.split_at(rest.floor_char_boundary(MAX_LINE_BYTES as usize / 4));
            pieces.push(piece.to_owned());
            rest = after;
        }
        let left = (0..pieces.len() as u64).rev();
        (left.zip(pieces))
            .try_for_each(|(left, text)| self.write(&Event::Evidence(Piece { left, text })))
    }

    /// Flushes the sink.
    pub fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }

    fn line(&mut self, json: &[u8]) -> io::Result<()> {
        self.0.write_all(json)?;
        self.0.write_all(b"\n")
    }
}

/// Reads a recording one event at a time, and skips those that only a later release knows.
/// See the [module](self) for an example.
#[derive(Debug)]
pub struct Reader<R> {
    source: R,
    header: Header,
    line: Vec<u8>,
    line_number: u64,
    ended: bool,
    failed: bool,
}

impl<R: BufRead> Reader<R> {
    /// Reads the header.
    pub fn new(source: R) -> Result<Self, ReadError> {
        let mut reader = Self {
            source,
            header: Header::default(),
            line: Vec::new(),
            line_number: 0,
            ended: false,
            failed: false,
        };
        let wrong = ReadError::WrongFormat {
            expected: FORMAT.name,
        };
        reader.header = match reader.read_line().and_then(|_| FORMAT.parse(&reader.line)) {
            // A header is one short line, so a value that goes on past it is something else.
            Err(ReadError::TooLarge { .. }) => Err(wrong),
            Err(ReadError::CutOff) if reader.line.ends_with(b"\n") => Err(wrong),
            other => other,
        }?;
        Ok(reader)
    }

    /// The first line.
    pub fn header(&self) -> &Header {
        &self.header
    }

    /// Once the events have run out: whether the file stops before the job's end, because the
    /// trainer was killed or still runs.
    pub fn is_cut_short(&self) -> bool {
        !self.ended
    }

    /// Reads the next line that isn't blank; false at the end of the file.
    fn read_line(&mut self) -> Result<bool, ReadError> {
        loop {
            self.line.clear();
            self.line_number += 1;
            let mut limited = (&mut self.source).take(MAX_LINE_BYTES);
            match limited.read_until(b'\n', &mut self.line)? as u64 {
                0 => return Ok(false),
                MAX_LINE_BYTES => {
                    return Err(ReadError::TooLarge {
                        limit: MAX_LINE_BYTES,
                    });
                }
                _ if self.line.trim_ascii().is_empty() => {}
                _ => return Ok(true),
            }
        }
    }

    fn read_event(&mut self) -> Result<Option<Event>, ReadError> {
        while self.read_line()? {
            let event = match serde_json::from_slice(&self.line) {
                Err(error) if is_unknown_name(&error) => version_1::outside_event(&self.line),
                other => other,
            };
            match event {
                Ok(event) => {
                    self.ended |= matches!(event, Event::End(_));
                    return Ok(Some(event));
                }
                Err(_) if !self.line.ends_with(b"\n") => break,
                Err(error) if is_unknown_name(&error) && has_one_key(&self.line) => {}
                Err(error) => {
                    return Err(ReadError::Damaged(format!(
                        "line {} is no event ({error})",
                        self.line_number
                    )));
                }
            }
        }
        Ok(None)
    }
}

fn has_one_key(line: &[u8]) -> bool {
    serde_json::from_slice::<BTreeMap<String, IgnoredAny>>(line).is_ok_and(|map| map.len() == 1)
}

impl<R: BufRead> Iterator for Reader<R> {
    type Item = Result<Event, ReadError>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.failed {
            return None;
        }
        let event = self.read_event();
        self.failed = event.is_err();
        event.transpose()
    }
}
