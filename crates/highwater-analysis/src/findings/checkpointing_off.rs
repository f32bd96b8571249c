//! `checkpointing_off`: a model is set to checkpoint, but it trains in eval mode, which turns that off.

use super::promise::Verdict;
use super::run::Run;
use crate::replay::Change;
use crate::words::advice::layers;
use highwater_status::facts::Call;
use highwater_status::text::size;
use highwater_status::{Finding, FindingKind, Level, Phase, build};

pub(super) fn find(run: &Run<'_>) -> Option<Verdict> {
    let path = run.measured.facts.skips_checkpointing.as_deref()?;
    let repeated = run.replay()?.repeated_block()?.pattern;
    // The switch lies on the layers or on a module around them.
    let is_affected =
        |it: &&str| it.starts_with(path) || path.starts_with(it.trim_end_matches('*'));
    let pattern = repeated
        .split(',')
        .filter(is_affected)
        .collect::<Vec<_>>()
        .join(",");
    let model = match path {
        "" => "the model".to_owned(),
        path => format!("`{path}`"),
    };
    let (layers, scope) = (layers(&pattern), Some(pattern.clone()));
    let cure = [Change::Checkpoint {
        pattern,
        count: None,
    }];
    let bytes = run.saving(&cure)?;
    let finding = build!(Finding {
        kind: FindingKind::CheckpointingOff,
        level: Level::Fault,
        bytes,
        phase: Some(Phase::Forward),
        scope,
        source: run.line_of(Call::EvalMode),
        text: format!(
            "Checkpointing is switched on, but {model} is in eval mode, where it skips it. So \
             {layers} keep {} of activations.",
            size(bytes)
        ),
        cure: run.advice().train_mode.replace("{model}", &model),
    });
    run.promise(finding, &cure)
}
