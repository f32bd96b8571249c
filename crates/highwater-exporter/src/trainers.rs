//! The trainers that an exporter serves: each one once, within limits, fit to become series.

mod rows;
mod scan;
mod skip;
mod stopped;

pub use scan::Scanner;
pub use skip::Skip;

use highwater_runtime::embedding;
use highwater_status::{ExitReason, Status, unix_now};
use std::collections::HashMap;
use std::time::Duration;

/// How long a trainer's exit is served.
const KEEP_EXIT: Duration = Duration::from_secs(15 * 60);
const MAX_EXITS: usize = 256;
/// So that one crash loop doesn't push out the exits of other jobs.
const MAX_EXITS_OF_A_RANK: usize = 16;

/// Where statuses come from.
pub enum Origin {
    ThisProcess,
    Directories(Scanner),
}

/// The trainers at one moment, in the order of their labels.
#[derive(Default)]
pub struct Trainers {
    pub live: Vec<Status>,
    pub ended: Vec<Status>,
    /// Counts, indexed by [`Skip`].
    pub skipped: [u64; Skip::ALL.len()],
    /// Whether every status directory that exists could be listed.
    pub complete: bool,
}

impl Origin {
    pub fn read(&mut self) -> Trainers {
        let mut trainers = match self {
            Self::Directories(scanner) => scanner.scan(),
            Self::ThisProcess => {
                let mut trainers = Trainers {
                    complete: true,
                    ..Trainers::default()
                };
                let statuses = embedding::statuses();
                for mut status in statuses.iter().flat_map(|json| Status::from_json(json)) {
                    // The mark is for other exporters: this is the one that serves it.
                    status.embedded = false;
                    rows::tidy(&mut status);
                    trainers.add(status);
                }
                trainers
            }
        };
        trainers.keep_recent_exits();
        for list in [&mut trainers.live, &mut trainers.ended] {
            list.sort_by(|a, b| (&a.run, a.rank, &a.trainer).cmp(&(&b.run, b.rank, &b.trainer)));
        }
        trainers
    }
}

impl Trainers {
    /// The live trainers that no other exporter serves.
    pub fn served(&self) -> Vec<&Status> {
        self.live.iter().filter(|status| !status.embedded).collect()
    }

    fn add(&mut self, status: Status) {
        match status.exit {
            None => self.live.push(status),
            Some(_) => self.ended.push(status),
        }
    }

    fn keep_recent_exits(&mut self) {
        let ended_at = |status: &Status| status.exit.as_ref().map_or(0.0, |exit| exit.at);
        let oldest = unix_now() - KEEP_EXIT.as_secs_f64();
        self.ended.retain(|status| ended_at(status) >= oldest);
        // Deaths first, so that the short trials of a sweep push none out. Then the newest.
        let finished = |status: &Status| {
            (status.exit.as_ref()).is_some_and(|exit| exit.reason == ExitReason::Finished)
        };
        self.ended.sort_by(|a, b| {
            (finished(a).cmp(&finished(b))).then(ended_at(b).total_cmp(&ended_at(a)))
        });
        let mut counts = HashMap::new();
        self.ended.retain(|status| {
            let count = counts.entry((status.run.clone(), status.rank)).or_insert(0);
            *count += 1;
            *count <= MAX_EXITS_OF_A_RANK
        });
        self.ended.truncate(MAX_EXITS);
    }
}
