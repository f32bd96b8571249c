//! What was allocated at one moment, and what it was made of.

use super::parts::{Part, Parts};
use super::position::{Position, Stretch, place_name};
use crate::words::text::{bytes, layer, plain, tag_list};
use highwater_status::{NamedBytes, OriginBytes, Phase};
use serde::{Serialize, Serializer};
use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Moment {
    pub bytes: u64,
    /// Whether the moment wasn't observed, so that more may have been allocated.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub at_least: bool,
    #[serde(flatten)]
    pub at: Position,
    /// `None` if the file holds only the moment's size.
    pub parts: Option<Parts>,
    /// They sum to the non-model data of `parts`.
    #[serde(serialize_with = "every_origin")]
    pub origins: Option<OriginBytes>,
    pub origins_estimated: bool,
    /// Memory that the user has named. It is part of the other model data.
    pub named: Vec<NamedBytes>,
    pub blocks: Vec<Block>,
    pub tags: BTreeMap<String, String>,
}

/// One of the largest allocations that were alive.
#[derive(Clone, Debug, Serialize)]
pub struct Block {
    pub bytes: u64,
    pub phase: Phase,
    pub scope: Option<String>,
    /// The class of a layer whose name is a number.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub class: Option<String>,
    pub source: Option<String>,
    pub tensor: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operation: Option<String>,
}

/// A script may index any origin, so the JSON has the empty ones too.
fn every_origin<S: Serializer>(origins: &Option<OriginBytes>, out: S) -> Result<S::Ok, S::Error> {
    match origins {
        Some(origins) => out.collect_map(origins.iter()),
        None => out.serialize_none(),
    }
}

impl Moment {
    /// A moment of which only the size, and perhaps the place, is known.
    pub(crate) fn undivided(bytes: u64, at: Position) -> Self {
        Self {
            bytes,
            at,
            ..Self::default()
        }
    }

    pub fn divided(parts: Parts, origins: Option<OriginBytes>, at: Position) -> Self {
        Self {
            parts: Some(parts),
            origins: origins.map(|origins| parts.fit(origins)),
            ..Self::undivided(parts.total(), at)
        }
    }

    /// `3.00 GiB`, or `at least 3.00 GiB`.
    pub fn size(&self) -> String {
        let at_least = if self.at_least { "at least " } else { "" };
        format!("{at_least}{}", bytes(self.bytes))
    }

    /// The blocks that are worth a reader's look: at most five, each a hundredth of the moment.
    pub fn notable_blocks(&self) -> Vec<&Block> {
        let is_notable = |block: &&Block| block.bytes >= self.bytes / 100;
        self.blocks.iter().filter(is_notable).take(5).collect()
    }

    /// Its parts, with zero for the origins under a thousandth of it, which would be clutter. There
    /// are none if only its size is known.
    pub fn divide(&self) -> Vec<(Part<'_>, u64)> {
        let notable = self.origins.map(|mut origins| {
            let clutter = origins
                .iter()
                .filter(|&(_, bytes)| bytes < self.bytes / 1000);
            clutter.for_each(|(origin, _)| origins[origin] = 0);
            origins
        });
        let divide = |parts: Parts| parts.divide(notable, &self.named);
        self.parts.map(divide).unwrap_or_default()
    }

    /// The step's tags as `tokens=4096, shard=7`, if it has any.
    pub fn tag_list(&self) -> Option<String> {
        tag_list(&self.tags)
    }
}

impl From<&highwater_status::Moment> for Moment {
    fn from(moment: &highwater_status::Moment) -> Self {
        let block = |block: &highwater_status::Block| Block {
            bytes: block.bytes,
            phase: block.location.phase,
            scope: Some(block.location.scope.clone()).filter(|scope| !scope.is_empty()),
            source: block.source.clone(),
            class: block.location.class.clone(),
            tensor: block.tensor.clone(),
            operation: block.operation.clone(),
        };
        let at = Position::new(
            Stretch::new(moment.step, moment.steps_before),
            Some(&moment.location),
        );
        let parts = Parts::new(moment.allocated, moment.model);
        Self {
            at_least: moment.at_least,
            origins_estimated: moment.origins_estimated,
            named: moment.named.clone(),
            blocks: moment.blocks.iter().map(block).collect(),
            tags: moment.tags.clone(),
            ..Self::divided(parts, moment.origins, at)
        }
    }
}

impl Block {
    /// `f32 [8, 512], forward head, src/model.rs:80`, or as much of that as is known.
    pub fn description(&self) -> String {
        let scope = (self.scope.as_ref()).map(|path| layer(path, self.class.as_deref()));
        let place = place_name(Some(self.phase), scope.as_deref());
        let facts = [
            self.tensor.as_deref().map(plain),
            self.operation.as_deref().map(plain),
            Some(place.unwrap_or_else(|| "outside any scope".into())),
            self.source.as_deref().map(plain),
        ];
        facts.into_iter().flatten().collect::<Vec<_>>().join(", ")
    }
}
