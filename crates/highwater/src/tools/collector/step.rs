//! The running step: its periods so far, and how they compare with the profile.

use super::period_meter::PeriodMeter;
use crate::tracker::handle::Tracker;
use highwater_status::recording::{self, Event};
use highwater_status::{DeviceId, Period, Phase, Profile, build};
use std::time::Instant;

/// A peak may be higher by this part of the profile's highest: host figures move a little with
/// other threads, and a dry run's are close, not equal.
const TOLERANCE_DIVISOR: u64 = 50;

/// How a step differs from the profile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Departure {
    /// It runs other scopes or uses other tensors, or does so in another order.
    Order,
    /// A period's non-model data on the device is higher, by over 2% of the profile's highest.
    Peak,
}

#[derive(Debug)]
pub(super) struct Step {
    /// The tracker, if this device is the one that it records.
    recording: Option<Tracker>,
    device: Option<PeriodMeter>,
    /// `None` also where the host is the device.
    host: Option<PeriodMeter>,
    on_host: bool,
    first_period_at: Instant,
    /// The last one is running.
    pub periods: Vec<Period>,
    pub in_order: bool,
    /// Whether all that it adds to the profile is the optimizer.
    completes: bool,
    /// The non-model data on the device at the step's start.
    pub began_with: Option<u64>,
    /// The most by which a period has passed the profile and its tolerance.
    pub excess: u64,
}

impl Step {
    pub fn new(device: DeviceId) -> Self {
        let tracker = Tracker::current();
        let meter = |device| Some(PeriodMeter::new(tracker.as_ref()?.watch(device)?));
        let on_host = device == DeviceId::Cpu;
        let mut device_meter = meter(device);
        Self {
            host: (!on_host).then(|| meter(DeviceId::Cpu)).flatten(),
            recording: tracker.filter(|tracker| tracker.main_device() == device),
            on_host,
            first_period_at: Instant::now(),
            periods: Vec::new(),
            in_order: true,
            completes: false,
            began_with: device_meter.as_mut().map(PeriodMeter::non_model_now),
            excess: 0,
            device: device_meter,
        }
    }

    pub fn departure(&self) -> Option<Departure> {
        let reordered = !self.in_order && !self.completes;
        ((self.excess > 0).then_some(Departure::Peak)).or(reordered.then_some(Departure::Order))
    }

    pub fn begin_period(&mut self, scope: &str, phase: Phase, profile: Option<&Profile>) {
        self.end_period(profile);
        let now = Instant::now();
        if self.periods.is_empty() {
            self.first_period_at = now;
        }
        if let Some(profile) = profile {
            let updates = |period: &Period| period.phase == Phase::Optimizer;
            match profile.periods.get(self.periods.len()) {
                Some(next) => self.in_order &= next.scope == scope && next.phase == phase,
                None if self.in_order => {
                    self.in_order = false;
                    self.completes =
                        phase == Phase::Optimizer && !profile.periods.iter().any(updates);
                }
                None => {}
            }
        }
        self.periods.push(build!(Period {
            scope: scope.to_owned(),
            phase,
            seconds: (now - self.first_period_at).as_secs_f64(),
        }));
    }

    pub fn uses(&mut self, tensor: &str) {
        if let Some(period) = self.periods.last_mut() {
            period.tensors.push(tensor.to_owned());
        }
    }

    pub fn sample(&mut self, totals: Option<(u64, u64)>) {
        if let Some(meter) = &mut self.device {
            let on_host = self.on_host;
            meter.sample(totals.map(|(device, host)| device + if on_host { host } else { 0 }));
        }
        if let Some(meter) = &mut self.host {
            meter.sample(totals.map(|(_, host)| host));
        }
    }

    fn end_period(&mut self, profile: Option<&Profile>) {
        let device = self.device.as_mut().map(PeriodMeter::end_period);
        let host = self.host.as_mut().map(PeriodMeter::end_period);
        // What comes before the first period belongs to none.
        let Some(index) = self.periods.len().checked_sub(1) else {
            return;
        };
        let period = &mut self.periods[index];
        period.device = device;
        period.host = if self.on_host { device } else { host };
        let Some(memory) = device else {
            return;
        };
        let job = self
            .recording
            .as_ref()
            .map(Tracker::job)
            .filter(|job| job.is_live());
        if let Some(recorder) = job.and_then(|job| job.outputs.recorder.as_ref()) {
            recorder.push(|t, _| {
                Event::Period(build!(recording::Period {
                    t,
                    index: index as u32,
                    scope: period.scope.clone(),
                    phase: period.phase,
                    model: memory.model,
                    peak: memory.peak,
                    non_model: memory.non_model,
                }))
            });
        }
        // A sampled probe catches other peaks in each step.
        let exact = self.device.as_ref().is_some_and(|m| !m.watch.is_sampled());
        if let Some(profile) = profile.filter(|_| exact && !self.completes) {
            let same = profile.periods.get(index).filter(|_| self.in_order);
            let expected = same.and_then(|period| Some(period.device?.non_model));
            // The highest takes a pass over the profile, which an ordinary period is spared.
            if expected.is_none_or(|expected| memory.non_model > expected) {
                let highest = profile.non_model_peak().unwrap_or(0);
                let allowed = expected.unwrap_or(highest) + highest / TOLERANCE_DIVISOR;
                self.excess = self.excess.max(memory.non_model.saturating_sub(allowed));
            }
        }
    }

    pub fn end(&mut self, profile: Option<&Profile>) {
        self.end_period(profile);
        if let Some(profile) = profile {
            let used = self.periods.iter().map(|period| &period.tensors);
            self.in_order &= used.eq(profile.periods.iter().map(|period| &period.tensors));
        }
    }

    pub fn into_profile(mut self, device: DeviceId, old: Option<&Profile>) -> Profile {
        // Steps that peak in different periods would otherwise renew the profile in turn for ever.
        let old = old.filter(|_| self.in_order).into_iter();
        for (new, old) in self.periods.iter_mut().zip(old.flat_map(|p| &p.periods)) {
            let both = [old.device, new.device].into_iter().flatten();
            new.device = both.max_by_key(|memory| memory.non_model);
        }
        build!(Profile {
            device,
            capacity: self.device.and_then(|meter| meter.watch.capacity()),
            periods: self.periods,
        })
    }
}
