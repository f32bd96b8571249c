//! The lines that tell of a whole GPU, and of the process on the host.

use super::NOISE_BYTES;
use super::Summary;
use crate::words::text::{bytes, count};
use highwater_status::ExitReason;
use highwater_status::other_memory::Card;

/// One part of a whole GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CardPart {
    Tensors,
    Cache,
    GraphPools,
    Outside,
    OtherProcesses,
    Unattributed,
    Free,
}

impl CardPart {
    /// Its name in a legend, and after its size in a sentence.
    pub fn label(self) -> &'static str {
        match self {
            Self::Tensors => "tensors",
            Self::Cache => "cache",
            Self::GraphPools => "graph pools",
            Self::Outside => "outside the allocator",
            Self::OtherProcesses => "other processes",
            Self::Unattributed => "outside the allocator or in other processes",
            Self::Free => "free",
        }
    }
}

/// The known parts, which sum to the card. Graph pools are left out if there are none.
pub fn card_parts(card: &Card) -> Vec<(CardPart, u64)> {
    let parts = [
        (CardPart::Tensors, Some(card.tensors)),
        (CardPart::Cache, Some(card.cache)),
        (
            CardPart::GraphPools,
            Some(card.graph_pools).filter(|&it| it > 0),
        ),
        (CardPart::Outside, card.outside),
        (CardPart::OtherProcesses, card.other_processes),
        (CardPart::Unattributed, card.unattributed),
        (CardPart::Free, Some(card.free)),
    ];
    Vec::from_iter((parts.into_iter()).filter_map(|(part, size)| Some((part, size?))))
}

/// `context 690 MiB, NCCL 560 MiB`, or what is known of that.
fn shares(card: &Card) -> Option<String> {
    let shares = [("context", card.context), ("NCCL", card.nccl)];
    let known = shares.map(|(name, size)| Some(format!("{name} {}", bytes(size?))));
    known.into_iter().flatten().reduce(|a, b| a + ", " + &b)
}

/// `79.2 GiB = 986 MiB tensors + 40 MiB cache + … + 130 MiB free`.
pub fn card_sentence(card: &Card) -> String {
    let describe = |(part, size): (CardPart, u64)| {
        let shares = shares(card).filter(|_| part == CardPart::Outside);
        let shares = shares.map(|it| format!(" ({it})")).unwrap_or_default();
        format!("{} {}{shares}", bytes(size), part.label())
    };
    let parts: Vec<_> = card_parts(card).into_iter().map(describe).collect();
    format!("{} = {}", bytes(card.total), parts.join(" + "))
}

impl Summary {
    /// Takes the GPU as it was when the job died of its lack, or else the one that was `stored`.
    pub(crate) fn choose_card(&mut self, stored: Option<Card>) {
        self.card = self.card_at_death().or(stored);
    }

    fn card_at_death(&self) -> Option<Card> {
        self.fatal_failure()?.card
    }

    /// The moment of `card`.
    pub fn card_moment(&self) -> &'static str {
        match self.exit.as_ref().map(|exit| exit.reason) {
            _ if self.card_at_death().is_some() => "when it ran out",
            None | Some(ExitReason::Killed) => "at the last reading",
            Some(_) => "when this job held most of it",
        }
    }

    /// The named parts of what `card` has outside the allocator.
    pub fn card_shares(&self) -> Option<String> {
        shares(self.card.as_ref()?)
    }

    /// `at most 1.2 GiB in the process, 400 MiB in 4 workers, 210 MiB of mapped files`.
    pub fn resident_sentence(&self) -> Option<String> {
        let resident = self.resident?;
        let some = |size: Option<u64>| size.filter(|&size| size >= NOISE_BYTES).map(bytes);
        let workers = some(resident.workers).zip(resident.worker_count);
        let parts = [
            Some(format!(
                "at most {} in the process",
                bytes(resident.process)
            )),
            workers.map(|(size, workers)| format!("{size} in {}", count(workers, "worker"))),
            some(resident.pinned).map(|size| format!("{size} pinned")),
            some(Some(resident.mapped)).map(|size| format!("{size} of mapped files")),
        ];
        parts.into_iter().flatten().reduce(|a, b| a + ", " + &b)
    }
}
