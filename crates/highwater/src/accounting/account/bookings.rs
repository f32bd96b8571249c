//! Changes to an account's model data.

use super::Account;
use crate::accounting::fold::entry::Entry;
use crate::accounting::ledger::Line;
use crate::accounting::level::Level;
use crate::source::probe::Reading;
use highwater_status::Kind;

impl Account {
    pub fn line_named(&mut self, name: &str) -> Option<Line> {
        self.ledger.line_named(name)
    }

    /// Call this after a reading, and before an allocation or free of model data.
    pub fn begin_change(&mut self, kind: Kind) {
        self.ledger.begin_change(kind, self.now);
        self.log.append(Entry::ChangeBegan);
    }

    /// Call this with the reading from after the allocation or free, in place of `observe`.
    pub fn end_change(&mut self, line: Line, bytes: i64, reading: Option<Reading>) {
        let guess = self.ledger.end_change();
        let is_free = guess.is_some() && bytes < 0;
        // The peak in between held the bytes that came or went.
        if !is_free {
            self.book(line, bytes);
        }
        self.log.append(Entry::ChangeEnded {
            line,
            bytes: bytes.try_into().unwrap_or(0),
        });
        if let Some(guess) = guess {
            self.correct(&guess);
        }
        if let Some(reading) = reading {
            self.fold(self.ledger.level(reading.peak));
            self.observe(reading);
        }
        if is_free {
            self.reclassify(line, bytes);
        }
    }

    /// A reading during a change takes its temporaries for model data. This gives the peaks the
    /// division that they would have had with no such reading.
    fn correct(&mut self, guess: &Level) {
        let known = self.ledger.level(guess.allocated);
        if known.model.total() > known.allocated {
            return;
        }
        for peak in [&mut self.boundary_peak, &mut self.phase_peak] {
            *peak = if peak == guess { known } else { *peak };
        }
        let others = self.intervals.peaks_mut().chain([&mut self.stretch.peaks]);
        for peaks in self.regions.peaks_mut().chain(others) {
            peaks.correct(guess, &known);
        }
    }

    /// Books memory that exists already, or stays. Call this after a reading.
    pub fn reclassify(&mut self, line: Line, bytes: i64) {
        self.book(line, bytes);
        self.fold(self.level());
    }

    fn book(&mut self, line: Line, bytes: i64) {
        self.ledger.book(line, bytes);
        let kind = line.kind;
        self.log.append(Entry::Booked { kind, bytes });
    }

    /// Tells which blocks hold the bytes that have been booked toward `line`.
    pub fn locate(&mut self, line: Line, addresses: impl Iterator<Item = u64>) {
        addresses.for_each(|address| self.log.append(Entry::Located { address, line }));
    }

    /// Counts a block toward `line` until it is freed, or toward none. Call this after a reading.
    /// Returns false if the block's life can't be followed.
    pub fn mark_block(&mut self, address: u64, bytes: u64, line: Option<Line>) -> bool {
        let Some(before) = self.log.mark(address, bytes, line) else {
            return false;
        };
        if let Some((line, bytes)) = before {
            self.ledger.book(line, -signed(bytes));
        }
        if let Some(line) = line {
            self.ledger.book(line, signed(bytes));
        }
        if !self.ledger.is_changing() {
            self.fold(self.level());
        }
        true
    }

    /// Takes in a reading since which marked blocks have been freed. `peak` is set if it rose.
    #[cold]
    pub(super) fn unbook_freed_blocks(&mut self, peak: Option<u64>) {
        let peak = peak.map(|peak| self.ledger.level(peak));
        for (line, bytes) in self.log.take_freed_marks() {
            self.ledger.book(line, -signed(bytes));
        }
        if let Some(mut peak) = peak {
            if peak.allocated > self.boundary_peak.allocated && !self.ledger.is_changing() {
                // Only the order of the events tells whether the peak came before the frees.
                for (kind, bytes) in self.log.freed_since_peak().iter() {
                    peak.model[kind] = peak.model[kind].min(self.ledger.bytes()[kind] + bytes);
                }
            }
            self.take_peak(peak);
        }
        self.fold(self.level());
    }
}

fn signed(bytes: u64) -> i64 {
    bytes.try_into().unwrap_or(i64::MAX)
}
