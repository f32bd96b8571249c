//! Changes to an account's model data.

use super::Account;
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
        self.tell_table_of_change(true);
    }

    fn tell_table_of_change(&self, is_under_way: bool) {
        if let Some(mut table) = self.origins.blocks().and_then(|blocks| blocks.table()) {
            table.is_in_ledger_change = is_under_way;
        }
    }

    /// Call this with the reading from after the allocation or free, in place of `observe`.
    pub fn end_change(&mut self, line: Line, bytes: i64, reading: Option<Reading>) {
        let guess = self.ledger.end_change();
        let is_outermost = guess.is_some();
        self.tell_table_of_change(!is_outermost);
        let is_free = is_outermost && bytes < 0;
        // The peak in between held the bytes that came or went.
        if !is_free {
            self.book(line, bytes);
        }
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
        self.origins.correct(guess, &known);
        let others = self.laps.peaks_mut().chain([&mut self.stretch.peaks]);
        for peaks in self.regions.peaks_mut().chain(others) {
            peaks.correct(guess, &known);
        }
    }

    /// Books memory that exists already, or stays. Call this after a reading.
    pub fn reclassify(&mut self, line: Line, bytes: i64) {
        if let Some(mut table) = self.origins.table().filter(|_| bytes > 0) {
            table.note_booked(bytes.unsigned_abs());
        }
        self.book(line, bytes);
        self.fold(self.level());
    }

    fn book(&mut self, line: Line, bytes: i64) {
        self.ledger.book(line, bytes);
        self.origins.book(line.kind, bytes);
    }

    /// Counts a block toward `line` until it is freed, or toward none. Call this after a reading.
    /// Returns false if the block's life can't be followed.
    pub fn mark_block(&mut self, address: u64, bytes: u64, line: Option<Line>) -> bool {
        let is_marked = self.book_block(address, bytes, line);
        if is_marked {
            self.fold(self.level());
        }
        is_marked
    }

    /// Like `end_change`, for an allocation whose blocks count toward `line` until they are freed.
    /// Each block is an address and a size.
    pub fn end_change_with_blocks(
        &mut self,
        line: Line,
        blocks: &[(u64, u64)],
        reading: Option<Reading>,
    ) {
        let bytes = blocks.iter().map(|block| block.1).sum::<u64>();
        let bytes = i64::try_from(bytes).unwrap_or(i64::MAX);
        // The table has noted the peak with the blocks unmarked, so for that they are booked by size.
        self.end_change(line, bytes, reading);
        self.book(line, -bytes);
        for &(address, bytes) in blocks {
            self.book_block(address, bytes, Some(line));
        }
        self.fold(self.level());
    }

    fn book_block(&mut self, address: u64, bytes: u64, line: Option<Line>) -> bool {
        let entry = self.origins.table().and_then(|mut table| match line {
            Some(line) => table.mark(address, bytes, line),
            None => table.unmark(address).map(|(old, bytes)| (Some(old), bytes)),
        });
        if let Some((old, bytes)) = entry {
            let bytes = i64::try_from(bytes).unwrap_or(i64::MAX);
            for (line, bytes) in [(old, -bytes), (line, bytes)] {
                line.into_iter()
                    .for_each(|line| self.ledger.book(line, bytes));
            }
        }
        entry.is_some()
    }

    #[cold]
    pub(super) fn unbook_freed_blocks(&mut self) {
        if let Some(mut table) = self.origins.table() {
            for (line, bytes) in table.take_freed() {
                self.ledger
                    .book(line, -i64::try_from(bytes).unwrap_or(i64::MAX));
            }
        }
        self.fold(self.level());
    }
}
