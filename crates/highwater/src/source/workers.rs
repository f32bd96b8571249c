//! The pages that only one of this process's workers has.
//!
//! A forked worker that writes to an inherited page gets a copy, and no counter of the kernel shows
//! that. Only a walk over the worker's page tables does, and its cost grows with the worker's size.
//! So the walks have a budget, and a pass over large workers is spread over many calls.

use super::host::field;
use super::resident::Pages;
use super::time_budget::TimeBudget;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::time::Duration;

/// The name of the thread that reads this. A child that has one is a trainer, and no worker.
pub(crate) const SAMPLER_THREAD: &str = "highwater-host";
/// The walks may take this much processor time at once, and a hundredth of the time after that.
const ALLOWANCE: Duration = Duration::from_millis(500);
/// Searches in a process that has never had workers get this much, and then a thousandth of the time.
const IDLE_ALLOWANCE: Duration = Duration::from_millis(20);
/// The kernel's summary of a worker is good enough if it can't be wrong by more than this.
const TOLERANCE: u64 = 8 << 20;

/// The result of one pass over all workers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Pass {
    pub count: u64,
    pub bytes: u64,
    /// All their pages that no file backs. Copying a page adds nothing here.
    pub anonymous: u64,
    /// Tells this set of workers from another.
    pub id: u64,
}

pub(crate) struct Workers {
    /// The workers that the running pass has yet to read.
    unread: Vec<u32>,
    pass: Pass,
    has_had_workers: bool,
    /// The calls since the last pass began.
    calls: u32,
    walks: TimeBudget,
    idle_searches: TimeBudget,
}

impl Workers {
    pub fn new() -> Self {
        Self {
            unread: Vec::new(),
            pass: Pass::default(),
            has_had_workers: false,
            calls: 0,
            walks: TimeBudget::new(ALLOWANCE, 100),
            idle_searches: TimeBudget::new(IDLE_ALLOWANCE, 1000),
        }
    }

    /// Reads as many workers as the budget allows. Returns the pass if that has completed it.
    pub fn read(&mut self) -> Option<Pass> {
        if self.unread.is_empty() {
            // Passes thin out as the allowance runs down. Otherwise the first steps would use it all,
            // and leave too few samples of the growth that follows.
            self.calls = self.calls.saturating_add(1);
            if f64::from(self.calls) * self.walks.share_left().powi(2) < 0.9 {
                return None;
            }
            self.calls = 0;
            let budget = match self.has_had_workers {
                true => &mut self.walks,
                false => &mut self.idle_searches,
            };
            self.unread = budget.spend(find)??;
            self.has_had_workers |= !self.unread.is_empty();
        }
        while let Some(&pid) = self.unread.last() {
            // A worker may have ended since the pass began.
            if let Some(bytes) = self.walks.spend(|| own_pages(pid))? {
                self.pass.count += 1;
                self.pass.bytes += bytes;
                self.pass.anonymous += Pages::of(&pid.to_string()).map_or(0, |it| it.private);
                self.pass.id += u64::from(pid);
            }
            self.unread.pop();
        }
        Some(std::mem::take(&mut self.pass))
    }
}

/// The descendants that run this process's executable, or `None` if the kernel lists no children.
fn find() -> Option<Vec<u32>> {
    let executable = fs::read_link("/proc/self/exe").ok()?;
    let (mut unsearched, mut workers) = (children("self")?, Vec::new());
    while let Some(pid) = unsearched.pop() {
        let process = pid.to_string();
        let is_copy = fs::read_link(format!("/proc/{pid}/exe")).is_ok_and(|it| it == executable);
        if is_copy && !of_each_thread(&process, "comm").any(|name| name.trim() == SAMPLER_THREAD) {
            workers.push(pid);
            // A fork server's children are workers too.
            unsearched.extend(children(&process).unwrap_or_default());
        }
    }
    Some(workers)
}

fn children(process: &str) -> Option<Vec<u32>> {
    let all = of_each_thread(process, "children").reduce(|all, list| all + " " + &list)?;
    Some(Vec::from_iter(all.split_whitespace().flat_map(str::parse)))
}

/// The text of one file of each of a process's threads.
fn of_each_thread(process: &str, file: &'static str) -> impl Iterator<Item = String> + use<> {
    let threads = fs::read_dir(format!("/proc/{process}/task"))
        .into_iter()
        .flatten();
    threads.filter_map(move |thread| fs::read_to_string(thread.ok()?.path().join(file)).ok())
}

/// The pages that no file backs, and that no other process has.
fn own_pages(pid: u32) -> Option<u64> {
    let open = |name| {
        Some(BufReader::new(
            File::open(format!("/proc/{pid}/{name}")).ok()?,
        ))
    };
    // The summary can't tell a private page from one of a file that only this worker has touched.
    match open("smaps_rollup").and_then(bounds) {
        Some((least, most)) if most.saturating_sub(least) <= TOLERANCE => Some(most),
        _ => Some(bounds(open("smaps")?)?.1),
    }
}

/// The least and the most that the own pages can be, by a list of mappings or by their summary.
fn bounds(smaps: impl BufRead) -> Option<(u64, u64)> {
    let (mut sums, mut shared, mut private) = (None, 0, 0);
    for line in smaps.split(b'\n') {
        let line = line.ok()?;
        let bytes = |key: &str| {
            let line = line.starts_with(key.as_bytes()).then_some(&line)?;
            Some(field(str::from_utf8(line).ok()?, key)? * 1024)
        };
        shared = bytes("Shared_Dirty:").unwrap_or(shared);
        private = bytes("Private_Dirty:").unwrap_or(private);
        // A mapping has this line after the other two.
        if let Some(anonymous) = bytes("Anonymous:") {
            let (least, most) = sums.get_or_insert((0, 0));
            *least += anonymous.saturating_sub(shared);
            *most += anonymous.min(private);
        }
    }
    sums
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_of_mappings_tells_what_their_summary_leaves_open() {
        let kib = |mappings: &[[u64; 3]]| {
            let lines = mappings.iter().map(|[shared, private, anonymous]| {
                format!(
                    "00-10 rw-p /Anonymous: 9\nShared_Dirty: {shared} kB\n\
                     Private_Dirty: {private} kB\nAnonymous: {anonymous} kB\n"
                )
            });
            bounds(lines.collect::<String>().as_bytes()).map(|it| (it.0 >> 10, it.1 >> 10))
        };
        // A heap of which a tenth has been copied, and a data file in /dev/shm.
        assert_eq!(kib(&[[900, 100, 1000], [300, 500, 0]]), Some((100, 100)));
        assert_eq!(kib(&[[1200, 600, 1000]]), Some((0, 600)));
        assert_eq!(kib(&[]), None);
    }
}
