//! Gives names to the numbers of rows, moments and failures.

use super::places::Lookup;
use crate::accounting::description;
use crate::accounting::fold::trace_buffer::LazyTrace;
use crate::accounting::names::ScopeNames;
use crate::accounting::position::{Position, ROOT, Site, UNSCOPED};
use crate::accounting::row_choice::choose;
use crate::accounting::rows::Row;
use crate::accounting::snapshot::{FailureRecord, Snapshot};
use crate::source::backtrace::StackId;
use highwater_status::evidence::Tensor;
use highwater_status::{Block, Failure, Moment, PhasePeak, ScopeRow, build};
use std::collections::BTreeSet;

/// Rows as the formats have them.
pub(super) struct Tables {
    pub phases: Vec<PhasePeak>,
    pub scopes: Vec<ScopeRow>,
    pub unscoped: Vec<ScopeRow>,
    pub omitted: u64,
    /// The positions of `scopes`.
    pub chosen: BTreeSet<Position>,
}

/// Names the figures of one device.
pub(super) struct Namer<'a> {
    pub names: &'a ScopeNames,
    pub places: &'a Lookup<'a>,
    pub row_limit: usize,
    /// Whether scopes read the device. If not, its phases' own shares say nothing.
    pub has_scopes: bool,
    /// Rows that are never left out.
    pub pinned: Vec<Position>,
    /// The step from which the blocks of other steps take their tensors.
    pub described: Option<&'a LazyTrace>,
}

impl Namer<'_> {
    pub fn tables(
        &self,
        rows: &[Row],
        chosen_before: &BTreeSet<Position>,
        with_sources: bool,
    ) -> Tables {
        let with_scope = |wanted: u32| rows.iter().filter(move |row| row.position.scope == wanted);
        let is_scope = |row: &&Row| ![ROOT, UNSCOPED].contains(&row.position.scope);
        let mut scopes: Vec<Row> = rows.iter().filter(is_scope).copied().collect();
        let omitted = choose(&mut scopes, self.row_limit, &self.pinned, chosen_before);
        let phase = |row: &Row| {
            build!(PhasePeak {
                phase: row.position.phase,
                peak: row.figures.peak
            })
        };
        let named = |row: &Row| self.row(row, with_sources);
        Tables {
            phases: with_scope(ROOT).map(phase).collect(),
            scopes: scopes.iter().map(named).collect(),
            unscoped: (with_scope(UNSCOPED).filter(|_| self.has_scopes).map(named)).collect(),
            omitted,
            chosen: scopes.iter().map(|row| row.position).collect(),
        }
    }

    fn row(&self, row: &Row, with_source: bool) -> ScopeRow {
        let name = self.names.get(row.position.scope);
        let (path, depth) =
            (name.as_deref()).map_or((ScopeRow::UNSCOPED, 0), |it| (&it.path, it.depth));
        let mut named = (row.figures).row(path, row.position.phase, depth, row.is_open);
        named.class = self.names.class(path);
        named.source = name
            .filter(|_| with_source)
            .and_then(|it| it.source.clone());
        named
    }

    /// A block that has no `tensor` gets that of the described blocks of its size and site, if they agree.
    pub fn block(
        &self,
        bytes: u64,
        site: Site,
        stack: Option<StackId>,
        tensor: Option<u32>,
    ) -> Block {
        let described = self.described.into_iter().flat_map(|trace| &trace.blocks);
        let alike = described.filter(|it| (it.bytes, it.site) == (bytes, site.bits()));
        let numbers = match tensor {
            Some(number) => BTreeSet::from([number]),
            None => alike.filter_map(|block| block.tensor).collect(),
        };
        let tensors = Vec::from_iter(numbers.into_iter().filter_map(description::tensor));
        let first =
            (tensors.first()).filter(|first| (tensors.iter()).all(|it| are_reshapes(first, it)));
        build!(Block {
            bytes,
            location: self.names.locate(site.position()),
            in_step: site.is_in_step(),
            source: stack.and_then(|stack| self.places.source(stack)),
            tensor: first.map(Tensor::to_string),
            operation: (first.filter(|_| tensors.len() == 1)).and_then(|it| it.operation.clone()),
        })
    }

    pub fn moment(&self, snapshot: &Snapshot) -> Moment {
        let tables = self.tables(&snapshot.rows, &BTreeSet::new(), true);
        let breakdown = &snapshot.blocks.breakdown;
        let largest = snapshot.blocks.largest(snapshot.level.allocated);
        let blocks = largest.iter().map(|block| {
            let stack = block.source.and_then(StackId::from_number);
            let mut named = self.block(
                block.bytes,
                Site::from_bits(block.site),
                stack,
                block.tensor,
            );
            named.origin = Some(block.origin);
            named
        });
        build!(Moment {
            allocated: snapshot.level.allocated,
            model: snapshot.level.capped_model(),
            named: snapshot.named.clone(),
            at_least: snapshot.is_unobserved,
            origins: Some(breakdown.origins).filter(|_| !snapshot.is_unobserved),
            origins_estimated: breakdown.is_estimate,
            blocks: blocks.collect(),
            step: snapshot.step,
            steps_before: snapshot.steps_before,
            start: Some(snapshot.start),
            location: self.names.locate(snapshot.position),
            tags: snapshot.tags.0.clone(),
            phases: tables.phases,
            scopes: tables.scopes,
            unscoped: tables.unscoped,
            scopes_omitted: tables.omitted,
        })
    }

    pub fn failure(&self, record: &FailureRecord) -> Failure {
        build!(Failure {
            reason: record.reason,
            at: record.at,
            message: record.message.clone(),
            requested_bytes: record.requested_bytes,
            source: (record.snapshot.refusal)
                .and_then(|refusal| self.places.source(refusal.stack?)),
            moment: self.moment(&record.snapshot),
            card: record.card(),
        })
    }
}

/// Whether one shape only merges dimensions of the other, as `[4096, 10]` does with `[8, 512, 10]`.
fn are_reshapes(one: &Tensor, other: &Tensor) -> bool {
    let splits = |tensor: &Tensor| {
        let products = tensor.shape.iter().scan(1_u64, |product, &size| {
            *product = product.saturating_mul(size);
            Some(*product)
        });
        BTreeSet::from_iter(products.chain([1]))
    };
    let (ones, others) = (splits(one), splits(other));
    one.dtype == other.dtype && (ones.is_subset(&others) || others.is_subset(&ones))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_merged_dimensions_make_a_reshape() {
        let tensor = |dtype: &str, shape: &[u64]| {
            let (dtype, shape) = (dtype.to_owned(), shape.to_vec());
            build!(Tensor { dtype, shape })
        };
        for (other, is_reshape) in [
            (tensor("f32", &[8, 512, 64]), true),
            (tensor("f32", &[4096, 64]), true),
            (tensor("f32", &[1, 8, 512, 4, 16]), true),
            (tensor("f32", &[16, 256, 64]), false),
            (tensor("f32", &[8, 64, 512]), false),
            (tensor("u32", &[8, 512, 64]), false),
        ] {
            assert_eq!(
                are_reshapes(&tensor("f32", &[8, 512, 64]), &other),
                is_reshape,
                "{other}"
            );
        }
    }
}
