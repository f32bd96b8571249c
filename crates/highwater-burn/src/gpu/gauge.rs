//! The figures of cubecl's memory manager. Asking it takes a trip to the device's thread, so the
//! adapter asks when it has to, and the probe reads the answers from here.
//!
//! burn holds operations back to fuse them, so a layer's last kernel is launched only after the next
//! layer has begun. A border between layers therefore waits until the first operation after it is
//! about to run. The figures up to then are set aside as a cut, for the probe to be shown in turn.

use burn_fusion::stream::StreamId;
use cubecl_runtime::client::Client;
use cubecl_runtime::memory_management::MemoryScope;
use highwater::adapter::uncounted;
use parking_lot::Mutex;
use std::collections::VecDeque;

/// A figure now, and its highest since it was last taken.
#[derive(Clone, Copy, Default)]
pub(super) struct Mark {
    pub now: u64,
    pub high: u64,
}

impl Mark {
    fn follow(&mut self, later: Self) {
        (self.now, self.high) = (later.now, self.high.max(later.high));
    }

    fn set(&mut self, now: u64) {
        self.follow(Self { now, high: now });
    }

    pub fn take(&mut self) -> Self {
        let taken = *self;
        self.high = self.now;
        taken
    }
}

/// A place in a thread's operations. burn numbers tensors in the order in which they are asked for.
#[derive(Clone, Copy)]
pub(super) struct Position {
    pub stream: StreamId,
    pub tensor: u64,
}

#[derive(Default)]
struct Backlog {
    borders: VecDeque<Position>,
    cuts: VecDeque<Mark>,
    since_last_cut: Mark,
}

pub(super) struct Gauge {
    pub client: Client,
    backlog: Mutex<Backlog>,
    /// What the probe has been shown.
    pub in_use: Mutex<Mark>,
    pub reserved: Mutex<Mark>,
}

impl Gauge {
    pub fn new(client: Client) -> Self {
        Self {
            client,
            backlog: Mutex::default(),
            in_use: Mutex::default(),
            reserved: Mutex::default(),
        }
    }

    /// wgpu's staging and uniform buffers are in no pool, and are left out.
    pub fn read(&self) {
        let report = uncounted(|| self.client.memory_report(MemoryScope::Device));
        let pools = || report.streams.iter().map(|stream| stream.pools.usage());
        let in_use = pools().map(|pool| pool.bytes_in_use).sum();
        self.backlog.lock().since_last_cut.set(in_use);
        (self.reserved.lock()).set(pools().map(|pool| pool.bytes_reserved).sum());
    }

    pub fn add_border(&self, border: Position) {
        self.backlog.lock().borders.push_back(border);
    }

    /// Cuts at the borders before the operations that are about to run.
    pub fn pass(&self, next: Position) {
        let is_passed = |it: &Position| it.stream == next.stream && it.tensor < next.tensor;
        if self.backlog.lock().borders.front().is_some_and(is_passed) {
            self.cut(is_passed);
        }
    }

    /// Takes a reading, and cuts there at each border that `is_passed`.
    pub fn cut(&self, is_passed: impl Fn(&Position) -> bool) {
        self.read();
        let backlog = &mut *self.backlog.lock();
        while backlog.borders.pop_front_if(|it| is_passed(it)).is_some() {
            uncounted(|| backlog.cuts.push_back(backlog.since_last_cut.take()));
        }
    }

    pub fn has_cut(&self) -> bool {
        !self.backlog.lock().cuts.is_empty()
    }

    /// Shows the probe the figures up to the oldest cut.
    pub fn show_cut(&self) {
        if let Some(cut) = self.backlog.lock().cuts.pop_front() {
            self.in_use.lock().follow(cut);
        }
    }

    /// Shows the probe all that has been read.
    pub fn show_all(&self) {
        let (backlog, mut in_use) = (&mut *self.backlog.lock(), self.in_use.lock());
        backlog.borders.clear();
        backlog.cuts.drain(..).for_each(|cut| in_use.follow(cut));
        in_use.follow(backlog.since_last_cut.take());
    }
}
