//! What happens where a region begins or ends: a reading, a span, an event and a note for the
//! black box.

use super::{Context, Frame, Hold, Outcome, Stack};
use crate::account::{Account, Extent, Level};
use crate::devices::DeviceSet;
use crate::failure::{Failure, Report};
use crate::names::Spot;
use crate::own::lock;
use crate::status::recording::{Enter, Event, Leave, Region, Sample};
use crate::status::{ExitReason, StepSummary};
use crate::{current, ledger, span};
use highwater_runtime::Uncounted;
use highwater_status::black_box::PackedPath;
use highwater_status::build;
use std::num::NonZeroU64;
use std::sync::LazyLock;
use std::thread::panicking;
use std::time::Instant;

/// What the main device did in a region.
struct Measured {
    extent: Extent,
    end: Level,
    sample: Option<Sample>,
}

impl Stack {
    pub(super) fn push(
        &mut self,
        region: Region,
        hold: Hold,
        context: Context,
    ) -> Option<NonZeroU64> {
        let core = &*self.core;
        if self.looks_left > 0 && (region == Region::Step || self.frames.is_empty()) {
            self.looks_left -= 1;
            core.devices.discover(&core.problems);
        }
        let began_in_panic = panicking();
        if self.failure.is_some() && !began_in_panic {
            self.failure = None;
        }
        self.count = self.count.wrapping_add(1);
        let key = self.first_key() | u64::from(self.count);
        let main = match core.devices.main() {
            main if self.devices.contains(main) => main,
            main => { self.devices }.next().unwrap_or(main),
        };
        let devices = match region {
            Region::Scope => core.devices.quick(self.devices, main),
            _ => core.devices.present(self.devices),
        };
        let spot = context.spot();

        // The span comes before the reading, so that its own memory is outside the region.
        let has_span = span::is_wanted(region) && self.open_span(main, region, context);
        let core = &*self.core;
        let recorder = core
            .recorder
            .as_ref()
            .filter(|_| main == core.devices.main());
        let mut memory = None;
        self.read(devices, |index, account, is_read| {
            if is_read {
                account.enter(key, region, spot);
                if index == main && recorder.is_some() {
                    memory = Some(account.sample(region != Region::Step));
                }
            }
        });
        if let Some(recorder) = recorder {
            if let (Region::Step, Some(step)) = (region, context.step) {
                recorder.begin_step(core, step);
            }
            recorder.push(|t, open_step| {
                Event::Enter(build!(Enter {
                    t,
                    thread: current::thread_number(),
                    step: context.step.unwrap_or(open_step),
                    region,
                    phase: spot.phase,
                    scope: (region == Region::Scope).then_some(spot.scope),
                    memory,
                }))
            });
            if region == Region::Step {
                core.chunks.record_all(recorder);
            }
        }

        if region == Region::Step {
            self.step_began = Instant::now();
        }
        if self.frames.len() == self.frames.capacity() {
            let _own = Uncounted::begin();
            self.frames.reserve(16);
        }
        self.frames.push(Frame {
            key,
            region,
            hold,
            context,
            devices,
            main,
            began_in_panic,
            has_span,
        });
        self.note_open();
        NonZeroU64::new(key)
    }

    #[inline(never)]
    fn open_span(&mut self, device: usize, region: Region, context: Context) -> bool {
        let Spot { scope, phase } = context.spot();
        let path = self.names.get(scope).map(|name| name.path.as_str());
        let Some(span) = span::open(&self.core, device, region, phase, path, context.step) else {
            return false;
        };
        let _own = Uncounted::begin();
        self.spans.push(span);
        true
    }

    pub(super) fn pop(&mut self, outcome: Outcome<'_>) {
        let Some(frame) = self.frames.pop() else {
            return;
        };
        if self.core.is_live() {
            self.close(&frame, outcome);
        }
        if frame.has_span {
            self.spans.pop();
        }
    }

    #[inline]
    fn close(&mut self, frame: &Frame, outcome: Outcome<'_>) {
        let failed = match outcome {
            Outcome::Succeeded => false,
            Outcome::Failed(..) => true,
            Outcome::Dropped => panicking() && !frame.began_in_panic,
        };
        let Frame {
            key, region, main, ..
        } = *frame;
        let is_recorded = self.core.recorder.is_some() && main == self.core.devices.main();
        // A scope's figures go to its account, and leave it only for a span or a recording.
        let is_wanted = frame.has_span || is_recorded || region == Region::Step;
        let mut measured = None;
        self.read(frame.devices, |index, account, is_read| {
            let extent = account.leave(key, region, is_read && !failed);
            if let (Some(extent), true) = (extent, is_wanted && index == main && is_read) {
                let sample = is_recorded.then(|| account.sample(true));
                measured = Some(Measured {
                    extent,
                    end: account.level(),
                    sample,
                });
            }
        });
        self.note_open();

        if failed {
            self.note_failure(frame, outcome);
        } else if self.failure.is_some() && matches!(outcome, Outcome::Succeeded) && !panicking() {
            self.failure = None;
        }
        let report = self
            .failure
            .as_ref()
            .filter(|_| failed)
            .map(|failure| &failure.report);
        if let Some(span) = self.spans.last().filter(|_| frame.has_span) {
            span::close(span, measured.as_ref().map(|m| (&m.extent, &m.end)), report);
        }
        if region == Region::Step && !failed {
            self.finish_step(frame, measured.as_ref());
        }
        if is_recorded {
            self.record_leave(frame, measured.as_ref(), report.map(|report| report.reason));
        }
        // Also if the main device has changed since the step began.
        if let (Some(recorder), Some(step), Region::Step) =
            (&self.core.recorder, frame.context.step, region)
        {
            recorder.end_step(step, failed);
        }
    }

    #[inline(always)]
    fn read(&self, devices: DeviceSet, mut each: impl FnMut(usize, &mut Account, bool)) {
        let core = &*self.core;
        for index in devices {
            let Some(device) = core.devices.get(index) else {
                continue;
            };
            device.read(&core.problems, |account, is_read| {
                each(index, account, is_read);
                if let Some(black_box) = &core.black_box {
                    black_box.set_allocated(index, device.meter.device, account.level().allocated);
                }
            });
        }
    }

    #[inline]
    pub(super) fn note_open(&self) {
        static NO_PATH: LazyLock<PackedPath> = LazyLock::new(PackedPath::default);
        if let (Some(black_box), Some(slot)) = (&self.core.black_box, self.slot) {
            let open = self.frames.last().map(|Frame { context, .. }| {
                let path = self
                    .names
                    .get(context.scope)
                    .map_or_else(|| &*NO_PATH, |n| &n.packed);
                (path, context.spot().phase, context.step)
            });
            black_box.set_open(slot, open);
        }
    }

    pub fn note_refused(&self) {
        if let (Some(black_box), Some(slot)) = (&self.core.black_box, self.slot)
            && self.core.is_live()
        {
            black_box.set_refused(slot);
        }
    }

    #[cold]
    fn note_failure(&mut self, frame: &Frame, outcome: Outcome<'_>) {
        let report = match outcome {
            Outcome::Failed(display, debug) => Report::error(display, debug),
            _ => Report::unwinding(),
        };
        let Frame { context, main, .. } = frame;
        let joined = || Failure::of_worker(&self.core, context.step?, self.step_began);
        let before = self.failure.take().or_else(joined);
        let here = || Failure::here(&self.core, Some(context.spot()), context.step, *main);
        self.failure = Some(Failure::follow(&self.core, before, report, here));
    }

    fn finish_step(&self, frame: &Frame, measured: Option<&Measured>) {
        let seconds = self.step_began.elapsed().as_secs_f64();
        let summary = measured.map(|Measured { extent, end, .. }| {
            build!(StepSummary {
                step: frame.context.step.unwrap_or_default(),
                seconds,
                peak: extent.peak,
                peak_model: extent.peak_model.total().min(extent.peak),
                end: end.allocated,
            })
        });
        let summary = summary.filter(|_| frame.main == self.core.devices.main());
        lock(&self.core.progress).finish_step(seconds, summary);
        for index in frame.devices {
            ledger::audit(&self.core, index);
        }
    }

    fn record_leave(
        &self,
        frame: &Frame,
        measured: Option<&Measured>,
        failure: Option<ExitReason>,
    ) {
        let Some(recorder) = &self.core.recorder else {
            return;
        };
        let spot = frame.context.spot();
        let extent = measured.map(|measured| measured.extent).unwrap_or_default();
        recorder.push(|t, open_step| {
            Event::Leave(build!(Leave {
                t,
                thread: current::thread_number(),
                step: frame.context.step.unwrap_or(open_step),
                region: frame.region,
                phase: spot.phase,
                scope: (frame.region == Region::Scope).then_some(spot.scope),
                memory: measured.and_then(|measured| measured.sample),
                start: extent.start,
                peak: extent.peak,
                non_model_peak: extent.non_model_peak,
                failure,
            }))
        });
    }
}
