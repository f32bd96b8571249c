//! The replay's changes in words that suit every framework.

use super::text::plain;
use crate::replay::{Change, OptimizerChange, Precision, Replay};

/// A phrase that begins with a verb, such as `checkpoint 3 of the 12 layers h.*`.
pub fn describe(change: &Change<'_>, replay: &Replay<'_>) -> String {
    match change {
        Change::Batch(batch) => format!("use a batch of {batch}"),
        Change::Split(batch) => {
            let passes = replay.batch().unwrap_or(0).div_ceil(*batch);
            format!("use a batch of {batch}, and accumulate {passes} passes")
        }
        Change::Checkpoint { pattern, count } => {
            let all = replay.count_layers(pattern);
            // The layers of a bare sequence have only numbers for names.
            let pattern = plain(if pattern == "*" {
                "of the model"
            } else {
                pattern
            });
            match count {
                Some(count) => {
                    format!("checkpoint the first {count} of the {all} layers {pattern}")
                }
                None if replay.is_estimate() => format!("checkpoint the layers {pattern}"),
                None if all == 1 => format!("checkpoint the layer {pattern}"),
                None => format!("checkpoint the {all} layers {pattern}"),
            }
        }
        Change::Optimizer(OptimizerChange::Fused) => "use the fused optimizer".into(),
        Change::Optimizer(OptimizerChange::EightBit) => "use an 8-bit optimizer".into(),
        Change::Optimizer(OptimizerChange::Sgd) => "use SGD without momentum".into(),
        Change::Precision(Precision::Autocast) => "run under bf16 autocast".into(),
        Change::Precision(Precision::Bf16) => "keep the weights in bf16".into(),
        Change::Shards(ranks) => format!("shard over {ranks} ranks with FSDP"),
        Change::Edit(_) => "apply the cure".into(),
    }
}

/// What the replay of the change takes for granted.
pub fn assumption(change: &Change<'_>) -> Option<&'static str> {
    match change {
        Change::Checkpoint { .. } => {
            Some("A checkpointed layer keeps only its input and its output.")
        }
        Change::Optimizer(OptimizerChange::EightBit) => {
            Some("An 8-bit optimizer is that of bitsandbytes.")
        }
        Change::Precision(_) => {
            Some("In another precision, each operation keeps the same tensors.")
        }
        Change::Shards(_) => Some(
            "Sharding calls `fully_shard` on each repeated block and on the model, and each rank \
             keeps its batch.",
        ),
        _ => None,
    }
}
