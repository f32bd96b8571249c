//! Lowers the precision of a float32 model, by the sizes that the adapter gives its blocks.

use super::Precision;
use super::lives::{Life, Lives};
use highwater_status::evidence::Evidence;
use highwater_status::{Kind, Phase};

pub(super) fn apply(lives: &mut Lives, precision: Precision, evidence: &Evidence) {
    let is_bf16 = precision == Precision::Bf16;
    let mut casts = Vec::new();
    for life in &mut lives.lives {
        let tensor = life.tensor(evidence);
        let told = life.block.and_then(|block| block.halves);
        let is_model_data =
            life.kind.is_some_and(|it| it != Kind::Other) || life.phase == Phase::Optimizer;
        let halves = match told.map(|[autocast, bf16]| if is_bf16 { bf16 } else { autocast }) {
            _ if tensor.is_some_and(|it| it.dtype != "f32") => 2,
            _ if is_model_data && is_bf16 => 1,
            halves if is_model_data => {
                let is_cast = life.kind == Some(Kind::Parameters) && halves > Some(2);
                casts.extend(is_cast.then_some(life.bytes / 2.0));
                2
            }
            // A weight's gradient is float32 while it is summed up.
            _ if !is_bf16 && !life.grows() && life.phase == Phase::Backward => 2,
            Some(halves) => halves,
            // What is no tensor and doesn't grow is a library's workspace.
            None if tensor.is_none() && !life.grows() && !is_bucket(life, evidence) => 2,
            None if is_bf16 || life.born > 0 => 1,
            None => 2,
        };
        life.bytes *= f64::from(halves) / 2.0;
    }
    match precision {
        Precision::Autocast => add_casts(lives, &casts),
        Precision::Bf16 => lives.value_bytes = 2.0,
    }
}

/// Whether this is one of DDP's buckets, which hold a copy of the gradients.
pub(super) fn is_bucket(life: &Life, evidence: &Evidence) -> bool {
    let name = life.name.and_then(|it| evidence.names.get(it as usize));
    name.is_some_and(|name| name.starts_with("DDP"))
}

/// Each forward pass casts the weights in their order, and its backward pass frees them in reverse.
fn add_casts(lives: &mut Lives, casts: &[f64]) {
    let mut added = Vec::new();
    let mut backward = lives.phases(Phase::Backward).peekable();
    for forward in lives
        .phases(Phase::Forward)
        .chain(lives.phases(Phase::Eval))
    {
        while backward.next_if(|it| it.start < forward.start).is_some() {}
        let backward = backward.peek().filter(|_| forward.phase == Phase::Forward);
        for (index, &bytes) in (1..).zip(casts) {
            let part = |start: u64, end: u64| (end - start) / (casts.len() as u64 + 1) * index;
            let born = forward.start + part(forward.start, forward.end);
            let freed = backward.map_or(forward.end, |it| it.end - part(it.start, it.end));
            added.push(Life::new(bytes, born, freed));
        }
    }
    drop(backward);
    lives.lives.append(&mut added);
}
