//! The ranks of one launch. They fail together, so the page tells of them together.

use super::node::Node;
use super::trainer::Trainer;
use highwater_analysis::ranks::{self, RankSet};
use highwater_analysis::run::Run;
use highwater_status::ExitReason;
use std::collections::BTreeMap;

pub struct Launch<'a> {
    /// There is at least one. Those that failed come first, in the order in which they did.
    pub ranks: Vec<Trainer<'a>>,
}

impl<'a> Launch<'a> {
    /// The node's launches. Deaths come first, so that the finished trials of a sweep push none off
    /// the page, and then those that ended last.
    pub fn all(node: &'a Node) -> Vec<Self> {
        let launch = |indices: Vec<usize>| {
            let trainer = |index: usize| Trainer::new(node.trainers[index], node);
            Self::new(indices.into_iter().map(trainer).collect())
        };
        let mut launches: Vec<_> = (ranks::launches(&node.trainers).into_iter())
            .map(launch)
            .collect();
        launches.sort_by(|a, b| {
            let (a, b) = (&a.ranks[0], &b.ranks[0]);
            (b.has_died().cmp(&a.has_died())).then(b.run.ended_at.total_cmp(&a.run.ended_at))
        });
        launches
    }

    fn new(mut ranks: Vec<Trainer<'a>>) -> Self {
        ranks::sort_worst_first(&mut ranks, |rank| &rank.run);
        // The other ranks wait while one of them evaluates or saves a checkpoint.
        let running = ranks.iter().filter(|rank| rank.is_running());
        let least_idle = running.map(Trainer::idle).fold(f64::INFINITY, f64::min);
        (ranks.iter_mut()).for_each(|rank| rank.launch_idle = least_idle);
        Self { ranks }
    }

    /// The rank that failed first, unless the user interrupted it.
    pub fn cause_of_death(&self) -> Option<&Trainer<'a>> {
        self.ranks.first().filter(|rank| rank.has_died())
    }

    /// Says what became of the other ranks after the first failure.
    pub fn aftermath(&self) -> Vec<String> {
        let runs: Vec<&Run> = self.ranks.iter().map(|rank| &rank.run).collect();
        let exit = runs[0].summary.bad_exit();
        let may_follow_another = exit.is_some_and(|it| it.reason != ExitReason::OutOfMemory);
        let missing = ranks::missing(&runs);
        let elsewhere = (may_follow_another && missing.count() > 0)
            .then(|| format!("This page lacks {missing}, where the cause may lie."));
        (ranks::headline(&runs).into_iter().chain(elsewhere)).collect()
    }

    /// The ranks that have ended, in their order.
    pub fn ended(&self) -> impl Iterator<Item = &Trainer<'a>> {
        self.ranks.iter().filter(|rank| !rank.is_running())
    }

    /// How the ranks after the first one ended, such as `ranks 0-2: killed`.
    pub fn other_endings(&self) -> Vec<String> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for summary in self.ended().skip(1).map(|rank| &rank.run.summary) {
            let verdict = summary.exit.iter().map(|it| it.verdict()).collect();
            groups.entry(verdict).or_default().push(summary.rank);
        }
        let line =
            |(verdict, ranks): (String, _)| format!("{}: {verdict}", RankSet::from_iter(ranks));
        groups.into_iter().map(line).collect()
    }
}
