//! A monitor's thread. It lasts as long as the monitor, so a driver call that hangs costs one.

use super::State;
use super::tally::Sample;
use crate::own::{Own, lock};
use crate::problem;
use crate::tracker::Core;
use crate::worker::Worker;
use highwater_runtime::Uncounted;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

/// How long it rests with nothing to do, unless it is woken.
const IDLE: Duration = Duration::from_secs(3600);

struct Sampler {
    core: Arc<Core>,
    device: usize,
    state: Arc<Mutex<Own<State>>>,
}

pub(super) fn start(
    core: &Arc<Core>,
    device: usize,
    state: &Arc<Mutex<Own<State>>>,
    worker: &Arc<Worker>,
) {
    let _own = Uncounted::begin();
    let sampler = Sampler {
        core: Arc::clone(core),
        device,
        state: Arc::clone(state),
    };
    if let Err(error) = worker.spawn("highwater-monitor", move |worker| sampler.run(worker)) {
        core.problems.report(
            problem::MONITOR,
            format_args!(
                "a monitor's thread can't start ({error}), so its system peak is unknown: raise \
                 the limit on threads"
            ),
        );
    }
}

impl Sampler {
    fn run(&self, worker: &Worker) {
        let problems = &self.core.problems;
        let Some(device) = self.core.devices.get(self.device) else {
            return;
        };
        let ask_probe = || {
            let details = device.details(problems).0;
            Some(Sample {
                total: details.capacity,
                free: details.free?,
            })
        };
        // The pool probe learns what is free only once a second.
        #[cfg(feature = "cuda")]
        if let Some(uuid) = &device.meter.uuid
            && (device.meter.built_in || ask_probe().is_none())
        {
            return crate::probe::nvml::open(uuid, |ask| {
                self.repeat(worker, || {
                    let memory = ask().inspect_err(|error| self.complain(error)).ok()?;
                    Some(Sample {
                        total: Some(memory.used + memory.free),
                        free: memory.free,
                    })
                });
            });
        }
        self.repeat(worker, ask_probe);
    }

    fn repeat(&self, worker: &Worker, ask: impl Fn() -> Option<Sample>) {
        while self.core.is_live() {
            let began = Instant::now();
            let due = {
                let state = lock(&self.state);
                (state.running.as_ref()).and(state.interval.zip(Some(state.number())))
            };
            if let Some((_, number)) = due {
                // Outside the lock, so that a driver that hangs never holds up the trainer.
                let sample = ask();
                let mut state = lock(&self.state);
                let is_same_job = state.number() == number;
                if let Some(tally) = state.running.as_mut().filter(|_| is_same_job) {
                    sample.into_iter().for_each(|sample| tally.add(sample));
                    tally.refresh();
                }
            }
            // It rests for half the interval at least, to leave the lock to others.
            let rest = due.map_or(IDLE, |(interval, _)| {
                interval - began.elapsed().min(interval / 2)
            });
            if !worker.rest(rest) {
                return;
            }
        }
    }

    #[cfg(feature = "cuda")]
    fn complain(&self, error: &crate::probe::ProbeError) {
        self.core.problems.report(
            problem::MONITOR,
            format_args!(
                "a monitor can't sample free memory, so its system peak is unknown: {error}. \
                 Check that nvidia-smi works here"
            ),
        );
    }
}
