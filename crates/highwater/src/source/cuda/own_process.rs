//! Finds this process in NVML's list of a GPU's processes.
//!
//! The pids in that list may be the host's, the container's or all the same, so a pid alone proves
//! little. But this process's entry is at least as large as its allocator's reserve, and changes when
//! that does. The entries that fail either test are ruled out for good.

use highwater_cuda::Process;

/// The driver may serve a smaller change of the reserve from pages that it has already.
const CLEAR_CHANGE: u64 = 16 << 20;

#[derive(Debug)]
pub(super) struct OwnProcess {
    pid: u32,
    /// Whether the allocator is CUDA's. NVML lists the users of other APIs elsewhere.
    is_surely_listed: bool,
    /// The entries that could be this process at the last reading, and the reserve then.
    candidates: Vec<Process>,
    reserved: u64,
}

impl OwnProcess {
    pub fn new(pid: u32, is_surely_listed: bool) -> Self {
        Self {
            pid,
            is_surely_listed,
            candidates: Vec::new(),
            reserved: 0,
        }
    }

    /// What this process holds outside its allocator, if there is no doubt which entry is its own.
    pub fn outside(&mut self, listed: &[Process], reserved: u64) -> Option<u64> {
        let has_changed = reserved.abs_diff(self.reserved) >= CLEAR_CHANGE;
        let is_large_enough = |entry: &&Process| entry.bytes.is_none_or(|bytes| bytes >= reserved);
        let large_enough = listed.iter().filter(is_large_enough).copied();
        let is_still_candidate = |entry: &Process| {
            let is_unmoved =
                has_changed && entry.bytes.is_some() && self.candidates.contains(entry);
            !is_unmoved && self.candidates.iter().any(|it| it.pid == entry.pid)
        };
        let mut candidates: Vec<_> = large_enough.clone().filter(is_still_candidate).collect();
        if candidates.is_empty() {
            candidates.extend(large_enough);
        }
        // Until it holds something, the process may have no entry at all.
        let is_listed = self.is_surely_listed && reserved > 0;
        let by_pid = Vec::from_iter(candidates.iter().filter(|entry| entry.pid == self.pid));
        let own = match (&by_pid[..], &candidates[..]) {
            ([own], _) => own.bytes,
            (_, [only]) if is_listed => only.bytes,
            _ => None,
        };
        candidates.retain(|_| is_listed);
        (self.candidates, self.reserved) = (candidates, reserved);
        Some(own? - reserved)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each reading is the reserve, and the pids with their sizes. Sizes are MiB, and 0 is unknown.
    fn outside(is_cuda: bool, readings: &[(u64, &[(u32, u64)])]) -> Vec<Option<u64>> {
        let mut own = OwnProcess::new(7, is_cuda);
        let read = |&(reserved, listed): &(u64, &[(u32, u64)])| {
            let entry = |&(pid, size): &(u32, u64)| Process {
                pid,
                bytes: (size > 0).then_some(size << 20),
            };
            let listed: Vec<_> = listed.iter().map(entry).collect();
            Some(own.outside(&listed, reserved << 20)? >> 20)
        };
        readings.iter().map(read).collect()
    }

    #[test]
    fn a_neighbour_that_comes_later_is_not_this_process() {
        let found = outside(true, &[(100, &[(41, 600)]), (100, &[(42, 900), (41, 650)])]);
        assert_eq!(found, [Some(500), Some(550)]);
    }

    #[test]
    fn a_neighbour_that_was_there_first_is_ruled_out_when_the_reserve_changes() {
        let readings: [(u64, &[_]); 4] = [
            (0, &[(42, 900)]),
            (100, &[(42, 900), (41, 600)]),
            (200, &[(42, 900), (41, 700)]),
            (200, &[(42, 999), (41, 700)]),
        ];
        assert_eq!(outside(true, &readings), [None, None, Some(500), Some(500)]);
    }

    #[test]
    fn a_pid_counts_only_if_its_entry_can_be_this_process() {
        let one = |listed| outside(true, &[(100, listed)])[0];
        assert_eq!(one(&[(42, 900), (7, 600)]), Some(500));
        assert_eq!(one(&[(42, 900), (7, 50)]), Some(800));
        assert_eq!(one(&[(7, 900), (7, 600)]), None);
        assert_eq!(one(&[(42, 900), (41, 0)]), None);
        assert_eq!(one(&[(7, 0)]), None);
        assert_eq!(one(&[]), None);
    }

    #[test]
    fn under_another_api_the_only_entry_may_be_a_neighbour() {
        let found = outside(false, &[(100, &[(42, 900)]), (100, &[(42, 900), (7, 300)])]);
        assert_eq!(found, [None, Some(200)]);
    }
}
