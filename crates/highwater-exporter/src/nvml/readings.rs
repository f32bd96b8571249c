//! What NVML's threads have found out so far. Scrapes read this, and never NVML itself.

use super::gpu::{DriverFailure, Gpu, Gpus};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// A GPU whose last reading is older than this is down, and a call that takes longer is stuck.
pub const MAX_AGE: Duration = Duration::from_secs(5);

/// One of the threads that call NVML.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Caller {
    Supervisor,
    /// The reader of the GPU with this NVML index.
    Reader(u32),
}

/// How a thread's last calls went.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Health {
    #[default]
    Starting,
    Working,
    Failing,
}

#[derive(Default)]
pub struct Readings {
    /// How many GPUs the driver last counted.
    pub gpu_count: u32,
    /// As in [`Gpus::paused`].
    pub paused: Option<bool>,
    /// Why NVML couldn't be opened the last time.
    pub open_failure: Option<DriverFailure>,
    threads: BTreeMap<Caller, Thread>,
    /// Keyed by the card's UUID, since its index can change when NVML is opened again.
    cards: BTreeMap<String, Card>,
}

#[derive(Default)]
struct Thread {
    health: Health,
    calling_since: Option<Instant>,
}

/// The last reading of a whole GPU and of its MIG instances.
struct Card {
    index: u32,
    read_at: Instant,
    whole: Gpu,
    instances: Vec<Gpu>,
}

impl Card {
    fn is_up(&self) -> bool {
        self.whole.up && self.read_at.elapsed() < MAX_AGE
    }
}

impl Readings {
    /// Notes that a thread is about to call NVML.
    pub fn begin_calls(&mut self, caller: Caller) {
        self.threads.entry(caller).or_default().calling_since = Some(Instant::now());
    }

    /// Notes how a thread's calls went. Returns whether that differs from the time before.
    pub fn end_calls(&mut self, caller: Caller, health: Health) -> bool {
        let thread = self.threads.entry(caller).or_default();
        thread.calling_since = None;
        std::mem::replace(&mut thread.health, health) != health
    }

    /// Marks the threads that are stuck in a call as failing, and returns those that weren't yet.
    pub fn take_newly_stuck(&mut self) -> Vec<Caller> {
        let mut stuck = Vec::new();
        for (&caller, thread) in &mut self.threads {
            let is_stuck = (thread.calling_since).is_some_and(|since| since.elapsed() >= MAX_AGE);
            if is_stuck && thread.health != Health::Failing {
                thread.health = Health::Failing;
                stuck.push(caller);
            }
        }
        stuck
    }

    /// Whether the driver and each of its GPUs have answered or failed at least once.
    pub fn has_first_answers(&self) -> bool {
        let mut callers = (0..self.gpu_count)
            .map(Caller::Reader)
            .chain([Caller::Supervisor]);
        self.paused.is_some() || callers.all(|caller| self.health(caller) != Health::Starting)
    }

    fn health(&self, caller: Caller) -> Health {
        (self.threads.get(&caller)).map_or(Health::Starting, |thread| thread.health)
    }

    /// Adds a card that hasn't answered yet. A known card keeps its last reading.
    pub fn introduce(&mut self, index: u32, whole: &Gpu) {
        if !self.cards.contains_key(&whole.uuid) {
            self.store(index, whole.clone(), Vec::new());
        }
    }

    pub fn store(&mut self, index: u32, whole: Gpu, instances: Vec<Gpu>) {
        // Another card may have had this index before.
        self.mark_down(|other| other == index);
        let card = Card {
            index,
            read_at: Instant::now(),
            whole,
            instances,
        };
        self.cards.insert(card.whole.uuid.clone(), card);
    }

    /// Marks the cards whose index matches as down, until their next reading.
    pub fn mark_down(&mut self, matches: impl Fn(u32) -> bool) {
        for card in self.cards.values_mut().filter(|card| matches(card.index)) {
            card.whole.up = false;
        }
    }

    /// How many cards answer.
    pub fn answering(&self) -> u32 {
        self.cards.values().filter(|card| card.is_up()).count() as u32
    }

    /// How many cards the driver counts, or has ever shown, that don't answer.
    pub fn missing(&self) -> u32 {
        self.gpu_count.max(self.cards.len() as u32) - self.answering()
    }

    pub fn gpus(&self) -> Gpus {
        if self.paused.is_some() {
            return Gpus {
                all: Vec::new(),
                complete: true,
                paused: self.paused,
                failure: None,
            };
        }
        let mut by_uuid = BTreeMap::new();
        for card in self.cards.values() {
            let card_is_up = card.is_up();
            for mut gpu in [&card.whole].into_iter().chain(&card.instances).cloned() {
                gpu.up &= card_is_up;
                if !gpu.up {
                    (gpu.memory, gpu.recent_peak, gpu.processes) = (None, None, None);
                }
                by_uuid.insert(gpu.uuid.clone(), gpu);
            }
        }
        let mut all: Vec<Gpu> = by_uuid.into_values().collect();
        all.sort_by_cached_key(|gpu| {
            let numbers = gpu.index.split(':').map(|part| part.parse::<u32>().ok());
            numbers.collect::<Vec<_>>()
        });
        Gpus {
            all,
            complete: self.answering() >= self.gpu_count.max(1),
            paused: None,
            failure: self.failure(),
        }
    }

    fn failure(&self) -> Option<DriverFailure> {
        let unknown = (self.gpu_count as usize).saturating_sub(self.cards.len());
        let cause = match self.health(Caller::Supervisor) {
            _ if self.open_failure.is_some() => return self.open_failure.clone(),
            Health::Failing => "a call to NVML is stuck".into(),
            _ if unknown > 0 && self.has_first_answers() => {
                format!("{unknown} of its {} GPUs never answered", self.gpu_count)
            }
            _ => return None,
        };
        Some(DriverFailure::Broken(cause))
    }
}
