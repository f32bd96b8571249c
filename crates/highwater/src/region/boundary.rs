//! What happens where a region begins or ends: a reading, a span, an event for the recording, and a
//! note in `last.bin`.

use super::error_text::ErrorText;
use super::failure::Failure;
use super::frame::{Frame, Outcome};
use super::job::Job;
use super::record::RecordedRegion;
use crate::accounting::account::{Account, Ended};
use crate::accounting::devices::DeviceSet;
use crate::accounting::level::Level;
use crate::accounting::log::Log;
use crate::accounting::log::thread_site::{ThreadSite, set_thread_site};
use crate::accounting::names::NameCache;
use crate::accounting::progress::Progress;
use crate::accounting::region_info::RegionInfo;
use crate::accounting::role::Role;
use crate::output::last_state::note_reading;
use crate::output::spans::{self, OpenSpan, SpanPlace};
use highwater_status::last_state::Place;
use highwater_status::recording::{Region, Sample};
use highwater_status::{ExitReason, StepSummary, build};
use std::sync::Arc;
use std::thread::panicking;
use std::time::Instant;

/// What the main device did in a region.
struct Measured {
    ended: Ended,
    end: Level,
    sample: Option<Sample>,
    /// For a step: whether it holds the run's worst moment so far.
    is_worst: bool,
}

/// The part of a thread's stack that measures.
pub(super) struct Boundaries {
    pub job: Arc<Job>,
    pub names: NameCache,
    /// The error that is on its way out, until the next region begins or succeeds.
    pub failure: Option<Arc<Failure>>,
    /// The spans of the frames that have one, by the frame's key.
    pub spans: Vec<(u64, OpenSpan)>,
    /// This thread's slot in `last.bin`, unless all are taken.
    pub slot: Option<usize>,
    /// The main device's log, while the open step is quiet.
    pub quiet_log: Option<Arc<Log>>,
    /// The names that the passes of quiet steps have learnt.
    pub lent_names: NameCache,
    thread: u32,
    step_began: Instant,
}

impl Boundaries {
    pub fn new(job: Arc<Job>, thread: u32) -> Self {
        Self {
            slot: job.take_slot(false),
            job,
            names: NameCache::default(),
            failure: None,
            spans: Vec::new(),
            quiet_log: None,
            lent_names: NameCache::default(),
            thread,
            step_began: Instant::now(),
        }
    }

    /// Begins the region of `frame`, inside the one whose key is `parent`.
    #[inline]
    pub fn begin(&mut self, frame: &mut Frame, kind: Region, parent: u64) {
        self.forget_handled_failure(frame);
        frame.has_span = spans::is_wanted(kind) && self.open_span(frame, kind);
        let info = RegionInfo {
            key: frame.key,
            parent,
            kind,
            position: frame.position,
            site: frame.site,
            path_depth: frame.context.path_depth,
            step: frame.context.step,
            role: frame.context.role,
            team: frame.context.team,
        };
        if kind == Region::Scope && self.job.outputs.recorder.is_none() {
            self.read(frame.devices, |_, account, is_read| {
                if is_read {
                    account.enter(RegionInfo {
                        kind: Region::Scope,
                        ..info
                    });
                }
            });
        } else {
            self.begin_reported(frame, info);
        }
    }

    /// A region that begins shows that the program has handled the last error.
    #[inline]
    pub fn forget_handled_failure(&mut self, frame: &Frame) {
        if self.failure.is_some() && !frame.began_in_panic {
            self.failure = None;
        }
    }

    /// Begins a region that may be a step, or may be recorded.
    #[inline(never)]
    fn begin_reported(&mut self, frame: &Frame, info: RegionInfo) {
        let kind = info.kind;
        let recorded = self.recorded(frame, kind);
        let (mut memory, mut gap_was_worst) = (None, false);
        self.read(frame.devices, |index, account, is_read| {
            if is_read {
                let is_recorded = index == frame.main && recorded.is_some();
                if is_recorded && !account.is_unobserved() {
                    memory = Some(account.sample(kind != Region::Step));
                }
                account.enter(info);
                gap_was_worst |= is_recorded && account.last_stretch_was_worst();
            }
        });
        if let Some(recorded) = recorded {
            recorded.enter(&self.job.books, memory, gap_was_worst);
        }
        if kind == Region::Step {
            self.step_began = Instant::now();
        }
    }

    #[inline(never)]
    fn open_span(&mut self, frame: &Frame, kind: Region) -> bool {
        let place = SpanPlace {
            kind,
            phase: frame.position.phase,
            path: self
                .names
                .get(frame.context.scope)
                .map(|name| name.path.as_str()),
            step: frame.context.step,
        };
        let device = self.job.books.devices.get(frame.main);
        let span = OpenSpan::open(&self.job.outputs.identity, device, &place);
        span.map(|span| self.spans.push((frame.key, span)))
            .is_some()
    }

    /// Ends the region of `frame`.
    #[inline]
    pub fn end(&mut self, frame: &Frame, kind: Region, outcome: Outcome<'_>) {
        // Most regions' figures go to their accounts, and nowhere else.
        let is_plain = kind != Region::Step
            && !frame.has_span
            && self.job.outputs.recorder.is_none()
            && self.failure.is_none()
            && !matches!(outcome, Outcome::Failed(..))
            && !panicking();
        if !is_plain {
            self.end_reported(frame, kind, outcome);
        } else if self.job.is_live() {
            self.read(frame.devices, |_, account, is_read| {
                account.leave(frame.key, is_read);
            });
        }
    }

    /// Ends a region that may have a span, be a step, be recorded or have failed.
    #[inline(never)]
    fn end_reported(&mut self, frame: &Frame, kind: Region, outcome: Outcome<'_>) {
        let place = frame
            .has_span
            .then(|| self.spans.iter().rposition(|span| span.0 == frame.key));
        let span = place.flatten().map(|place| self.spans.remove(place).1);
        if kind == Region::Step {
            self.quiet_log = None;
        }
        if !self.job.is_live() {
            return;
        }
        let has_failed = self.note_outcome(frame, kind, outcome);

        let recorded = self.recorded(frame, kind);
        let (mut measured, mut tags) = (None, None);
        self.read(frame.devices, |index, account, is_read| {
            let is_reported = index == frame.main && is_read && !account.is_unobserved();
            let sample = (is_reported && recorded.is_some()).then(|| account.sample(true));
            if is_reported && span.is_some() && kind == Region::Step {
                tags = Some(account.tags.clone());
            }
            let ended = account.leave(frame.key, is_read && !has_failed);
            if let Some(ended) = ended.filter(|_| is_reported) {
                let (end, is_worst) = (account.level(), account.last_stretch_was_worst());
                measured = Some(Measured {
                    ended,
                    end,
                    sample,
                    is_worst,
                });
            }
        });

        let error = self
            .failure
            .as_ref()
            .filter(|_| has_failed)
            .map(|failure| &failure.text);
        if let Some(span) = span {
            let memory = measured.as_ref().map(|m| (&m.ended.peaks, &m.end));
            let error = error.map(|text| text.message.as_deref().unwrap_or(text.reason.as_str()));
            span.close(memory, tags.as_ref(), error);
        }
        if let Some(recorded) = recorded {
            let (ended, sample) = measured.as_ref().map(|m| (m.ended, m.sample)).unzip();
            recorded.leave(ended, sample.flatten(), error.map(|text| text.reason));
        }
        if kind == Region::Step {
            self.end_step(frame, measured.as_ref(), has_failed);
        }
    }

    /// Follows the error with which a region ends, and returns whether there is one.
    #[inline]
    pub fn note_outcome(&mut self, frame: &Frame, kind: Region, outcome: Outcome<'_>) -> bool {
        let has_failed = match outcome {
            Outcome::Succeeded => false,
            Outcome::Failed(..) => true,
            Outcome::Dropped => panicking() && !frame.began_in_panic,
        };
        if has_failed && self.job.is_live() {
            self.note_failure(frame, kind, outcome);
        } else if self.failure.is_some() && matches!(outcome, Outcome::Succeeded) && !panicking() {
            self.failure = None;
        }
        has_failed
    }

    /// Closes a region of a thread that is ending. The region counts for nothing.
    pub fn abandon(&self, frame: &Frame) {
        for device in frame
            .devices
            .filter_map(|index| self.job.books.devices.get(index))
        {
            device.with(|account| account.leave(frame.key, false));
        }
    }

    #[inline]
    fn recorded<'a>(&'a self, frame: &'a Frame, kind: Region) -> Option<RecordedRegion<'a>> {
        let recorder = self.job.outputs.recorder.as_deref()?;
        let devices = &self.job.books.devices;
        (frame.main == devices.main()).then_some(RecordedRegion {
            recorder,
            device: devices.get(frame.main)?,
            frame,
            kind,
            thread: self.thread,
        })
    }

    #[inline(always)]
    pub fn read(&self, devices: DeviceSet, mut each: impl FnMut(usize, &mut Account, bool)) {
        let job = &*self.job;
        for index in devices {
            let Some(device) = job.books.devices.get(index) else {
                continue;
            };
            device.read(|account, is_read| {
                if account.take_change()
                    && let Some(last_state) = &job.outputs.last_state
                {
                    note_reading(last_state, index, device.id(), account, &job.books.names);
                }
                each(index, account, is_read);
            });
        }
    }

    /// Tells `last.bin` and the logs what the thread has open now.
    #[inline(always)]
    pub fn note_open(&self, frame: Option<&Frame>) {
        note_open(&self.job, &self.names, self.slot, frame);
    }

    #[cold]
    fn note_failure(&mut self, frame: &Frame, kind: Region, outcome: Outcome<'_>) {
        let text = match outcome {
            Outcome::Failed(display, debug) => ErrorText::of_error(display, debug),
            _ => ErrorText::of_unwinding(),
        };
        let Job {
            books,
            failures,
            outputs,
            ..
        } = &*self.job;
        let step = frame
            .context
            .step
            .filter(|_| frame.context.role == Role::Leader);
        let joined = || failures.of_worker(step?, self.step_began);
        let before = self.failure.take().or_else(joined);
        let new = || Failure::arising(books, Some(frame.context), frame.main);
        let failure = self
            .failure
            .insert(failures.follow(books, before, text, new));
        if kind == Region::Step {
            failure.show(books);
        }
        if failure.text.reason != ExitReason::Error {
            outputs.publish_now();
        }
    }

    fn count_step(&self, count: impl FnOnce(&mut Progress)) {
        let mut progress = self.job.books.progress.lock();
        count(&mut progress);
        if let Some(last_state) = &self.job.outputs.last_state {
            last_state.set_steps(progress.finished, progress.failed);
        }
    }

    fn end_step(&self, frame: &Frame, measured: Option<&Measured>, has_failed: bool) {
        let Job { books, outputs, .. } = &*self.job;
        let step = frame.context.step.unwrap_or_default();
        if let Some(recorder) = &outputs.recorder {
            let is_worst = measured.is_some_and(|measured| measured.is_worst);
            recorder.end_step(step, has_failed, is_worst);
        }
        if has_failed {
            return self.count_step(|progress| progress.failed += 1);
        }
        let seconds = self.step_began.elapsed().as_secs_f64();
        let measured = measured.filter(|_| frame.main == books.devices.main());
        let summary = measured.map(|Measured { ended, end, .. }| {
            build!(StepSummary {
                step,
                seconds,
                peak: ended.peaks.peak.allocated,
                peak_model: ended.peaks.peak.capped_model().total(),
                end: end.allocated,
            })
        });
        self.count_step(|progress| progress.finish_step(seconds, summary));
        for device in frame.devices.filter_map(|index| books.devices.get(index)) {
            device.audit();
        }
        books.other_memory.note_step_end(step);
    }
}

/// Tells the logs, and this slot of `last.bin`, what the calling thread has open now.
#[inline(always)]
pub(super) fn note_open(job: &Job, names: &NameCache, slot: Option<usize>, frame: Option<&Frame>) {
    set_thread_site(frame.map(|frame| ThreadSite {
        tracker: job.serial,
        site: frame.site,
        is_unrelated: frame.context.role == Role::Unrelated,
    }));
    if let (Some(last_state), Some(slot)) = (&job.outputs.last_state, slot)
        && job.is_live()
    {
        let open = frame.map(|frame| Place {
            path: names.packed(frame.position.scope),
            phase: frame.position.phase,
            step: frame.context.step,
            is_training: frame.context.role != Role::Unrelated,
        });
        last_state.set_open(slot, open);
    }
}
