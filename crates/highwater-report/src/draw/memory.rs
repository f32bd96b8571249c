//! The colours of the kinds and origins of memory.

use super::bar::Segment;
use highwater_analysis::summary::{CardPart, Part, card_parts};
use highwater_status::Origin;
use highwater_status::other_memory::Card;
use std::borrow::Cow;
use std::collections::BTreeSet;

pub fn segments(parts: Vec<(Part<'_>, u64)>) -> Vec<Segment> {
    // Names take their colours in alphabetical order, so that a name's colour doesn't follow its size.
    let names = parts.iter().filter_map(|(part, _)| match part {
        Part::Named(name) => Some(*name),
        _ => None,
    });
    let names: BTreeSet<_> = names.collect();
    let segment = |&(part, bytes): &(Part, u64)| {
        let class: Cow<str> = match part {
            Part::Named(name) => format!("named-{}", names.range(..name).count()).into(),
            _ => class(part).into(),
        };
        Segment::new(part.label(), class, bytes)
    };
    parts.iter().map(segment).collect()
}

pub fn class(part: Part<'_>) -> &'static str {
    match part {
        Part::Model(kind) => kind.as_str(),
        Part::Named(_) => "other",
        Part::NonModel => "non-model",
        Part::Origin(Origin::Setup) => "from-setup",
        Part::Origin(Origin::Earlier) => "from-earlier",
        Part::Origin(Origin::Other) => "from-other",
        Part::Origin(Origin::Forward) => "from-forward",
        Part::Origin(Origin::Backward) => "from-backward",
        Part::Origin(Origin::Optimizer) => "from-optimizer",
        Part::Origin(Origin::Eval) => "from-eval",
        Part::Origin(_) => "from-unknown",
    }
}

pub fn card_segments(card: &Card) -> Vec<Segment> {
    let class = |part| match part {
        CardPart::Tensors => "non-model",
        CardPart::Cache => "cached",
        CardPart::GraphPools => "other",
        CardPart::Outside => "outside",
        CardPart::OtherProcesses | CardPart::Unattributed => "unattributed",
        CardPart::Free => "free",
    };
    let segment = |(part, bytes): (CardPart, u64)| Segment::new(part.label(), class(part), bytes);
    card_parts(card).into_iter().map(segment).collect()
}
