//! Checks every index in the evidence, so that those who analyse it needn't.

use super::{Block, Event, Evidence, Trace};

/// Returns what is wrong, if anything is.
pub(super) fn check(evidence: &Evidence) -> Result<(), String> {
    let tables = Tables(evidence);
    for (index, scope) in evidence.scopes.iter().enumerate() {
        in_table("parent scope", scope.parent, index)?;
        tables.source(scope.source)?;
    }
    for site in &evidence.sites {
        in_table("scope", site.scope, evidence.scopes.len())?;
    }
    for device in &evidence.devices {
        (device.traces.iter()).try_for_each(|trace| tables.trace(trace))?;
    }
    Ok(())
}

fn in_table(what: &str, index: Option<u32>, length: usize) -> Result<(), String> {
    match index {
        Some(index) if index as usize >= length => Err(format!("there is no {what} {index}")),
        _ => Ok(()),
    }
}

struct Tables<'a>(&'a Evidence);

#[derive(Clone, Copy, PartialEq)]
enum Life {
    NotYet,
    Alive,
    Freed,
}

impl Tables<'_> {
    fn site(&self, site: u32) -> Result<(), String> {
        in_table("site", Some(site), self.0.sites.len())
    }

    fn source(&self, source: Option<u32>) -> Result<(), String> {
        in_table("source", source, self.0.sources.len())
    }

    fn name(&self, name: Option<u32>) -> Result<(), String> {
        in_table("name", name, self.0.names.len())
    }

    fn block(&self, block: &Block) -> Result<(), String> {
        self.site(block.site)?;
        self.source(block.source)?;
        in_table("tensor", block.tensor, self.0.tensors.len())?;
        self.name(block.name)
    }

    fn trace(&self, trace: &Trace) -> Result<(), String> {
        let Trace { blocks, events, .. } = trace;
        (blocks.iter().chain(&trace.refused)).try_for_each(|block| self.block(block))?;
        // No sum of a trace's blocks can then overflow, even as a signed number.
        let sum = blocks.iter().map(|block| u128::from(block.bytes));
        if sum.sum::<u128>() > i64::MAX as u128 {
            return Err("a trace's blocks are larger than any memory".to_owned());
        }
        in_table("block", trace.alive_at_start.checked_sub(1), blocks.len())?;
        let mut lives = vec![Life::NotYet; blocks.len()];
        lives[..trace.alive_at_start as usize].fill(Life::Alive);
        for event in events {
            let (block, before, after) = match *event {
                Event::Allocate(block) => (block, Life::NotYet, Life::Alive),
                Event::Free(block) => (block, Life::Alive, Life::Freed),
                Event::Mark { block, name, .. } => {
                    self.name(name)?;
                    (block, Life::Alive, Life::Alive)
                }
                Event::Enter(boundary) | Event::Leave(boundary) => {
                    self.site(boundary.site)?;
                    continue;
                }
                Event::Model(_) | Event::Read(_) => continue,
            };
            in_table("block", Some(block), blocks.len())?;
            if std::mem::replace(&mut lives[block as usize], after) != before {
                return Err(format!("the events of block {block} are out of order"));
            }
        }
        Ok(())
    }
}
