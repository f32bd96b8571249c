//! The one owner of a device's high-water mark. Each reading resets the mark, so every tracker on
//! the device gets every reading.

use crate::DeviceId;
use crate::account::Account;
use crate::ending::IS_EXITING;
use crate::own::{Own, lock};
use crate::probe::{self, Details, Probe, ProbeError, Reading};
use crate::problem::{self, Problems};
use highwater_runtime::ProcessMark;
use highwater_runtime::Uncounted;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};

struct State {
    /// `None` after it has panicked.
    probe: Option<Box<dyn Probe>>,
    /// Each with the number of the [`Device`] that owns it.
    accounts: Own<Vec<(u64, Account)>>,
    opened: u64,
    /// The reserved peaks of monitors' jobs.
    reserved_peaks: Own<Vec<Weak<AtomicU64>>>,
}

impl State {
    #[inline]
    fn ask<T>(
        &mut self,
        question: impl FnOnce(&mut dyn Probe) -> Result<T, ProbeError>,
    ) -> Result<T, ProbeError> {
        let probe = self.probe.as_deref_mut().ok_or("it panicked")?;
        catch_unwind(AssertUnwindSafe(|| question(probe))).unwrap_or_else(|_| {
            std::mem::forget(self.probe.take());
            Err("it panicked".into())
        })
    }
}

// Aligned so that two devices' locks never share a cache line.
#[repr(align(128))]
pub(crate) struct Meter {
    pub device: DeviceId,
    pub probe: String,
    pub uuid: Option<String>,
    pub sampled: bool,
    pub capacity: Option<u64>,
    /// Whether the probe is one that Highwater chose.
    pub built_in: bool,
    state: Mutex<State>,
}

impl Meter {
    pub fn new(device: DeviceId, probe: Box<dyn Probe>) -> Self {
        let (name, uuid, sampled) = (probe.name().to_owned(), probe.uuid(), probe.is_sampled());
        let mut state = State {
            probe: Some(probe),
            accounts: Own::default(),
            opened: 0,
            reserved_peaks: Own::default(),
        };
        let capacity = state
            .ask(|probe| probe.details())
            .ok()
            .and_then(|details| details.capacity);
        let state = Mutex::new(state);
        Self {
            device,
            probe: name,
            uuid,
            sampled,
            capacity,
            built_in: false,
            state,
        }
    }

    /// The process's meter for `device`, with the best built-in probe.
    pub fn built_in(device: DeviceId) -> Result<Arc<Self>, ProbeError> {
        static METERS: Mutex<Vec<(ProcessMark, Arc<Meter>)>> = Mutex::new(Vec::new());
        let mut meters = lock(&METERS);
        if let Some((_, meter)) = meters
            .iter()
            .find(|m| m.0.is_current() && m.1.device == device)
        {
            return Ok(Arc::clone(meter));
        }
        let meter = Arc::new(Self {
            built_in: true,
            ..Self::new(device, probe::best(device)?)
        });
        meters.push((ProcessMark::current(), Arc::clone(&meter)));
        Ok(meter)
    }

    /// Whether a reading costs microseconds: too much for each scope of a GPU trainer.
    pub fn is_slow(&self) -> bool {
        self.built_in && self.sampled
    }
}

/// A tracker's account at a meter.
pub(crate) struct Device {
    pub meter: Arc<Meter>,
    number: u64,
}

impl Device {
    pub fn open(meter: Arc<Meter>) -> Self {
        let _own = Uncounted::begin();
        let mut state = lock(&meter.state);
        // What peaked before now is not this tracker's.
        let reading = state.ask(|probe| probe.read()).ok();
        let mut account = Account::default();
        if let Some(reading) = reading {
            state
                .accounts
                .iter_mut()
                .for_each(|(_, other)| other.observe(reading));
            account.observe(Reading::new(reading.allocated));
        }
        state.opened += 1;
        let number = state.opened;
        state.accounts.push((number, account));
        drop(state);
        Self { meter, number }
    }

    /// Takes a reading for every account, then opens this one. `then` learns whether the probe
    /// worked.
    #[inline]
    pub fn read<T>(
        &self,
        problems: &Problems,
        then: impl FnOnce(&mut Account, bool) -> T,
    ) -> Option<T> {
        self.read_raw(problems, |account, reading| {
            if let Some(reading) = reading {
                account.observe(reading);
            }
            then(account, reading.is_some())
        })
    }

    /// Like `read`, but leaves it to `then` to take the reading into this account.
    #[inline]
    pub fn read_raw<T>(
        &self,
        problems: &Problems,
        then: impl FnOnce(&mut Account, Option<Reading>) -> T,
    ) -> Option<T> {
        let _own = Uncounted::begin();
        let mut state = lock(&self.meter.state);
        let answer = state.ask(|probe| probe.read());
        let reading = answer.as_ref().ok().copied();
        let mut own = None;
        for (number, account) in state.accounts.iter_mut() {
            if *number == self.number {
                own = Some(account);
            } else if let Some(reading) = reading {
                account.observe(reading);
            }
        }
        let result = own.map(|account| then(account, reading));
        drop(state);
        if let Err(error) = answer {
            self.complain(problems, &error);
        }
        result
    }

    /// Opens the account without a reading.
    pub fn with<T>(&self, then: impl FnOnce(&mut Account) -> T) -> Option<T> {
        let _own = Uncounted::begin();
        let mut state = lock(&self.meter.state);
        state
            .accounts
            .iter_mut()
            .find(|own| own.0 == self.number)
            .map(|own| then(&mut own.1))
    }

    /// The probe's slower figures, and whether other trackers share the meter.
    pub fn details(&self, problems: &Problems) -> (Details, bool) {
        let _own = Uncounted::begin();
        let mut state = lock(&self.meter.state);
        let answer = state.ask(|probe| probe.details());
        let mut details = answer.as_ref().copied().unwrap_or_default();
        let shared = state.accounts.len() > 1;
        for (_, account) in state.accounts.iter_mut() {
            account
                .recent
                .note_reserved(details.reserved_peak.unwrap_or(0));
        }
        for peak in state.reserved_peaks.iter().filter_map(Weak::upgrade) {
            peak.fetch_max(details.reserved_peak.unwrap_or(0), Ordering::Relaxed);
        }
        drop(state);
        if let Err(error) = answer {
            self.complain(problems, &error);
        }
        // This reads files, so it stays outside the lock that scopes take.
        if self.meter.built_in && self.meter.device == DeviceId::Cpu {
            details.free = probe::host::available();
        }
        (details, shared)
    }

    /// Keeps `peak` at the most that is reserved from now on, whoever asks for the details.
    pub fn follow_reserved(&self, peak: &Arc<AtomicU64>) {
        let _own = Uncounted::begin();
        let peaks = &mut lock(&self.meter.state).reserved_peaks;
        peaks.retain(|other| other.strong_count() > 0);
        peaks.push(Arc::downgrade(peak));
    }

    /// Gives the account up, so that an ended tracker costs the others nothing.
    pub fn close(&self) {
        let _own = Uncounted::begin();
        lock(&self.meter.state)
            .accounts
            .retain(|(number, _)| *number != self.number);
    }

    #[cold]
    fn complain(&self, problems: &Problems, error: &ProbeError) {
        if IS_EXITING.load(Relaxed) {
            return;
        }
        let Meter { probe, device, .. } = &*self.meter;
        problems.report(
            problem::PROBE,
            format_args!("the {probe} probe of {device} failed ({error}); its figures are absent until it works"),
        );
    }
}
