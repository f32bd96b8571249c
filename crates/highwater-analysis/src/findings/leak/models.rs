//! New models are made again and again, and the old ones stay alive. They count as model data.

use super::super::run::{FLOOR, Run, total};
use super::holders::{bytes_in, explain};
use super::pace;
use super::saving::LetGo;
use crate::growth::{Course, Growth};
use crate::words::holders as words;
use highwater_status::holder::{Held, Holding, Keeper};
use highwater_status::measurements::Baseline;
use highwater_status::text::size;
use highwater_status::{Finding, FindingKind, Kind, build};

pub(super) fn find(run: &Run<'_>, baseline: &Baseline, notes: &mut Vec<String>) -> Option<Finding> {
    // The optimizer's state alone also grows as layers are unfrozen, or as its history fills.
    let weights = Growth::of(&baseline.parameters, baseline.step);
    // Each model has its share of the gradients and the optimizer's state, which come some steps later.
    let factor = baseline.models.now() as f64 / baseline.parameters.now().max(1) as f64;
    // A model that gains a layer or a head now and then is still one model.
    let has_tripled = |it: &Growth| it.gain >= baseline.parameters.now() / 3 * 2;
    let growth = (weights.filter(|it| it.course == Course::Rising && has_tripled(it)))
        .map(|it| it.scaled(factor))
        .filter(|it| it.gain >= FLOOR);

    let holdings = || (run.measured.holders.iter()).filter(|it| it.held.is_of_models());
    let old = holdings().filter(|it| it.held == Held::OldModels);
    if let Some(old) = old.max_by_key(|it| {
        (
            it.keeper == Keeper::Cycle || it.holder.path.is_some(),
            it.bytes,
        )
    }) {
        return of_holder(run, baseline, old, growth, notes);
    }
    let in_use = total(holdings().map(|it| bytes_in(it, |part| is_weight(part.kind))));
    let growth = growth.filter(|_| in_use <= baseline.parameters.now() / 2)?;
    Some(build!(Finding {
        kind: FindingKind::Leak,
        bytes: growth.gain,
        bytes_per_step: Some(growth.per_step),
        text: format!(
            "Model data grows by {}, as it does when old models stay alive beside new ones. \
             They have added {} since about step {}.",
            pace(&growth, ""),
            size(growth.gain),
            growth.first.saturating_sub(1)
        ),
        cure: run.cures().old_models.to_owned(),
    }))
}

fn is_weight(kind: Option<Kind>) -> bool {
    kind == Some(Kind::Parameters)
}

fn of_holder(
    run: &Run<'_>,
    baseline: &Baseline,
    old: &Holding,
    growth: Option<Growth>,
    notes: &mut Vec<String>,
) -> Option<Finding> {
    // More may have piled up since the search, but what one model needs has stayed the same.
    let all_old = (run.measured.holders.iter())
        .filter(|it| it.held == Held::OldModels && it.step == old.step);
    let of_models = |it| bytes_in(it, |part| part.kind.is_some_and(|kind| kind != Kind::Other));
    let in_use = old.all_models.saturating_sub(total(all_old.map(of_models)));
    let bytes = baseline.models.high().saturating_sub(in_use).max(old.bytes);
    if bytes < FLOOR.max(run.measured.peak / 20) {
        return None;
    }
    let text = format!(
        "{} keeps {} of models that others have replaced.{}",
        words::subject(old),
        size(bytes),
        words::reasons(old)
    );
    // An ensemble's members look the same until they are called again, but need no optimizers.
    let has_optimizers =
        growth.is_some() && bytes_in(old, |part| part.kind == Some(Kind::Optimizer)) > 0;
    let is_over = run.measured.has_ended || run.fatal_failure().is_some();
    if !(is_over || has_optimizers || old.keeper != Keeper::Variable) {
        notes.push(text);
        return None;
    }
    let mut finding = build!(Finding {
        kind: FindingKind::Leak,
        bytes,
        bytes_per_step: growth.map(|it| it.per_step),
        text,
    });
    let let_go = LetGo {
        is_kept: &|life| life.born == 0 && life.kind.is_some_and(|kind| kind != Kind::Other),
        stays: 0.0,
        most: &|all| all - in_use as f64,
    };
    explain(run, &mut finding, old, &let_go);
    Some(finding)
}
