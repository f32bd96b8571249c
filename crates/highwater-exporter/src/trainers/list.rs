//! The trainers of one scrape, and which exits are still served.

use super::skip::Skip;
use highwater_status::{ExitReason, Status, unix_now};
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

/// How long a trainer's exit is served.
pub const KEEP_EXIT: Duration = Duration::from_secs(15 * 60);
/// How long the live page shows a death, so that it is still there in the morning.
pub const KEEP_DEATH: Duration = Duration::from_secs(24 * 3600);
const MAX_EXITS: usize = 256;
/// This limit keeps one crash loop from pushing out the exits of other jobs.
const MAX_EXITS_OF_A_RANK: usize = 16;

/// The trainers at one moment, in the order of their labels.
pub struct Trainers {
    pub live: Vec<Arc<Status>>,
    /// Trainers that wrote a moment ago, but whose lock has never been seen held. Each is alive in a
    /// sandbox or has just been killed. They are served as alive, but claim no part of a GPU.
    pub unconfirmed: Vec<Arc<Status>>,
    pub ended: Vec<Arc<Status>>,
    /// The deaths that are too old for the metrics, and that only the live page shows.
    #[cfg_attr(not(feature = "page"), allow(dead_code))]
    pub(super) earlier_deaths: Vec<Arc<Status>>,
    /// How many entries were left out for each reason, indexed by [`Skip`].
    pub skipped: [u64; Skip::ALL.len()],
    /// Whether every status directory that exists could be listed.
    pub complete: bool,
}

impl Trainers {
    pub(super) fn new(statuses: impl Iterator<Item = Arc<Status>>) -> Self {
        let (mut live, mut ended): (Vec<_>, Vec<_>) = statuses.partition(|s| s.exit.is_none());
        let now = unix_now();
        let is_within =
            |time: Duration, status: &Status| ended_at(status) >= now - time.as_secs_f64();
        let mut earlier_deaths: Vec<_> = (ended.extract_if(.., |it| !is_within(KEEP_EXIT, it)))
            .filter(|it| is_within(KEEP_DEATH, it) && !has_finished(it))
            .collect();
        limit_exits(&mut ended);
        limit_exits(&mut earlier_deaths);
        for list in [&mut live, &mut ended] {
            list.sort_by(|a, b| (&a.run, a.rank, &a.trainer).cmp(&(&b.run, b.rank, &b.trainer)));
        }
        Self {
            live,
            unconfirmed: Vec::new(),
            ended,
            earlier_deaths,
            skipped: Default::default(),
            complete: true,
        }
    }

    /// Every trainer, the living ones first.
    #[cfg(feature = "page")]
    pub fn all(&self) -> impl Iterator<Item = &Status> {
        let live = self.live.iter().chain(&self.unconfirmed);
        (live.chain(&self.ended).chain(&self.earlier_deaths)).map(Arc::as_ref)
    }

    /// The living trainers that no other exporter serves.
    pub fn served(&self) -> Vec<&Status> {
        let live = self.live.iter().chain(&self.unconfirmed).map(Arc::as_ref);
        live.filter(|status| !status.embedded).collect()
    }

    /// The trainers that ended without finishing.
    pub fn died(&self) -> impl Iterator<Item = &Status> {
        let ended = self.ended.iter().map(Arc::as_ref);
        ended.filter(|status| !has_finished(status))
    }
}

fn has_finished(status: &Status) -> bool {
    (status.exit.as_ref()).is_some_and(|exit| exit.reason == ExitReason::Finished)
}

fn ended_at(status: &Status) -> f64 {
    status.exit.as_ref().map_or(0.0, |exit| exit.at)
}

fn limit_exits(ended: &mut Vec<Arc<Status>>) {
    // Deaths come first, so that the short trials of a sweep can't push them out. Then newest first.
    ended.sort_by(|a, b| {
        (has_finished(a).cmp(&has_finished(b))).then(ended_at(b).total_cmp(&ended_at(a)))
    });
    let mut counts = HashMap::new();
    ended.retain(|status| {
        let count = counts.entry((status.run.clone(), status.rank)).or_insert(0);
        *count += 1;
        *count <= MAX_EXITS_OF_A_RANK
    });
    ended.truncate(MAX_EXITS);
}
