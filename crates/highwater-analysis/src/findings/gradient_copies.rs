//! `gradient_copies`: DDP's buckets hold a second copy of every gradient.

use super::promise::Verdict;
use super::run::{FLOOR, Run};
use crate::replay::{Change, Life, Lives};
use highwater_status::text::size;
use highwater_status::{Finding, FindingKind, Kind, Origin, build};

/// The name that the adapter for PyTorch gives to that memory.
const DDP_BUCKETS: &str = "DDP buckets";

pub(super) fn find(run: &Run<'_>) -> Option<Verdict> {
    let buckets = run
        .moment()?
        .named
        .iter()
        .find(|it| it.name == DDP_BUCKETS)?;
    // The constructor makes the first buckets, and the second step makes them anew.
    let name = |life: &Life| run.evidence.names.get(life.name? as usize);
    let mut lives = run.replay()?.stretches().iter().flat_map(|it| &it.lives);
    let first = lives.find(|it| it.origin == Origin::Setup && name(it) == Some(&buckets.name));
    let finding = build!(Finding {
        kind: FindingKind::GradientCopies,
        bytes: Some(buckets.bytes).filter(|&bytes| bytes >= FLOOR)?,
        source: first.and_then(|it| run.source(it)),
        text: format!(
            "DDP's buckets hold a second copy of the gradients, and take {}.",
            size(buckets.bytes)
        ),
        cure: run.advice().bucket_view.to_owned(),
    });
    // Each gradient is freed as soon as it has been copied into its bucket.
    let use_views = |lives: &mut Lives| {
        for life in lives
            .lives
            .iter_mut()
            .filter(|it| it.kind == Some(Kind::Gradients))
        {
            life.freed = life.born + u64::from(life.born > 0);
        }
    };
    run.promise(finding, &[Change::Edit(&use_views)])
}
