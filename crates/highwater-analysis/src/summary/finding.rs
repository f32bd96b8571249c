//! The trainer's findings, as the reports present them.

use crate::words::text::plain;
use highwater_status::other_memory::Memory;
use highwater_status::{FindingKind, Level, Phase};
use serde::Serialize;

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub kind: FindingKind,
    pub level: Level,
    pub holder: Option<Holder>,
    pub bytes: u64,
    pub phase: Option<Phase>,
    pub scope: Option<String>,
    pub source: Option<String>,
    pub text: String,
    pub cure: String,
    pub saving_bytes: Option<u64>,
    pub bytes_per_step: Option<u64>,
    /// Which memory leaks. Other findings have none.
    pub memory: Option<Memory>,
}

/// What keeps a finding's memory alive.
#[derive(Clone, Debug, Serialize)]
pub struct Holder {
    pub path: Option<String>,
    pub source: Option<String>,
}

impl Finding {
    /// A trainer's findings in its own order, but with the faults first.
    pub fn list(findings: &[highwater_status::Finding]) -> Vec<Self> {
        let convert = |finding: &highwater_status::Finding| Self {
            kind: finding.kind,
            level: finding.level(),
            holder: finding.holder.as_ref().map(|holder| Holder {
                path: holder.path.clone(),
                source: holder.source.clone(),
            }),
            bytes: finding.bytes,
            phase: finding.phase,
            scope: finding.scope.clone(),
            source: finding.source.clone(),
            text: finding.text.clone(),
            cure: finding.cure.clone(),
            saving_bytes: finding.saving,
            bytes_per_step: finding.bytes_per_step,
            memory: (finding.memory)
                .or((finding.kind == FindingKind::Leak).then_some(Memory::Tensors)),
        };
        let mut findings: Vec<_> = findings.iter().map(convert).collect();
        findings.sort_by_key(|finding| finding.level);
        findings
    }

    pub fn is_fault(&self) -> bool {
        self.level == Level::Fault
    }

    pub fn is_leak(&self) -> bool {
        self.kind == FindingKind::Leak
    }

    /// Whether it can be why a job ran out. Weights without a gradient are a fault, but take no room.
    pub fn explains_running_out(&self) -> bool {
        self.kind != FindingKind::NoGradient
    }

    /// What was found, with the source line if the trainer's text doesn't name it.
    pub fn sentence(&self) -> String {
        let text = plain(&self.text);
        match self.source.as_deref().filter(|at| !self.text.contains(at)) {
            Some(source) => format!("{text} ({})", plain(source)),
            None => text,
        }
    }
}
