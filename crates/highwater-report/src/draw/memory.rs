//! The kinds and origins of memory, with their names and colours.

use super::bar::Segment;
use crate::summary::{Moment, Parts};
use crate::text::plain;
use highwater_status::{NamedBytes, Origin, OriginBytes};

const MAX_NAMED: usize = 16;

/// Model data by kind, from the bottom of a stack up. Named memory is taken out of the other kind.
pub fn model_segments(parts: &Parts, named: &[NamedBytes]) -> Vec<Segment> {
    let mut segments = vec![
        Segment::new("parameters", "parameters", parts.parameters),
        Segment::new("gradients", "gradients", parts.gradients),
        Segment::new("optimizer state", "optimizer", parts.optimizer),
    ];
    let mut unnamed = parts.other;
    for named in named.iter().take(MAX_NAMED) {
        let bytes = named.bytes.min(unnamed);
        unnamed -= bytes;
        segments.push(Segment::new(plain(&named.name), "other", bytes));
    }
    segments.push(Segment::new("other model data", "other", unnamed));
    segments
}

pub fn non_model_segment(parts: &Parts) -> Segment {
    Segment::new("non-model data", "non-model", parts.non_model)
}

/// Non-model data by origin. What lives longest comes first, and so lies lowest in a stack.
pub fn origin_segments(origins: &OriginBytes) -> Vec<Segment> {
    let segment = |(origin, label, class)| Segment::new(label, class, origins[origin]);
    let all = [
        (Origin::Setup, "from setup", "from-setup"),
        (Origin::Earlier, "from earlier steps", "from-earlier"),
        (Origin::Other, "from outside the phases", "from-other"),
        (Origin::Forward, "from forward", "from-forward"),
        (Origin::Backward, "from backward", "from-backward"),
        (Origin::Optimizer, "from the optimizer", "from-optimizer"),
        (Origin::Eval, "from evaluation", "from-eval"),
        (Origin::Unknown, "of unknown origin", "from-unknown"),
    ];
    all.map(segment).into()
}

/// All of a reading, with its non-model data divided by origin if that is known.
pub fn segments(
    parts: &Parts,
    origins: Option<&OriginBytes>,
    named: &[NamedBytes],
) -> Vec<Segment> {
    let mut segments = model_segments(parts, named);
    match origins {
        Some(origins) => segments.extend(origin_segments(origins)),
        None => segments.push(non_model_segment(parts)),
    }
    segments
}

/// All of a moment. It is empty if only the moment's size is known.
pub fn moment_segments(moment: &Moment) -> Vec<Segment> {
    let origins = moment.notable_origins();
    let divide = |parts| segments(parts, origins.as_ref(), &moment.named);
    moment.parts.as_ref().map(divide).unwrap_or_default()
}
