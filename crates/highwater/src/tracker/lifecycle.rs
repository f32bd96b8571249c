//! A job from its start to its last status.

use super::ending::{self, Ending};
use super::sampler;
use super::settings::Settings;
use crate::accounting::books::Books;
use crate::accounting::devices::{Devices, NamedDevices};
use crate::accounting::meter::AccountOwner;
use crate::output::feed::StatusFeed;
use crate::output::out_of_memory;
use crate::output::outputs::Outputs;
use crate::output::recorder::Recorder;
use crate::output::status::{Occasion, StatusTaker};
use crate::region::job::Job;
use highwater_runtime::{Lock, Warnings, embedding, print_warning, problem, uncounted};
use highwater_status::{Exit, ExitReason, Status, build, unix_now};
use std::any::Any;
use std::io::Write;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Weak};

pub(crate) struct Lifecycle {
    pub job: Arc<Job>,
    pub statuses: StatusTaker,
    /// Locked while the job is ending, so that those who find it ended also find this.
    last_status: Lock<Option<Status>>,
    /// While the ending waits for the process's exit: the last status, should that exit be a failure.
    status_if_failed: Lock<Option<Status>>,
}

impl Lifecycle {
    /// Opens the devices. Nothing is measured or written before [`start`](Self::start).
    pub fn new(
        settings: Settings,
        devices: NamedDevices,
        handle: Weak<dyn Any + Send + Sync>,
    ) -> Self {
        static SERIAL: AtomicU32 = AtomicU32::new(0);
        let is_enabled = !settings.disabled;
        let warnings = Warnings::for_tracker();
        for complaint in settings.complaints.iter().filter(|_| is_enabled) {
            warnings.count(problem::SETTING);
            print_warning(complaint);
        }
        let account_owner = AccountOwner {
            tracker: SERIAL.fetch_add(1, Relaxed),
            stacks: settings.stacks,
        };
        let books = Books::new(match is_enabled {
            true => Devices::open(devices, account_owner, Arc::clone(&warnings)),
            false => Devices::none(account_owner, Arc::clone(&warnings)),
        });
        let recorder = |path| Recorder::new(path, settings.record_steps);
        let outputs = Outputs::new(
            settings.identity,
            (is_enabled && settings.publish).then_some(settings.status_dir),
            settings.record.filter(|_| is_enabled).map(recorder),
        );
        Self {
            job: Arc::new(Job::new(
                account_owner.tracker,
                books,
                outputs,
                warnings,
                settings.observation_period,
                handle,
            )),
            statuses: StatusTaker::new(settings.scope_rows),
            last_status: Lock::default(),
            status_if_failed: Lock::default(),
        }
    }

    pub fn start(self: &Arc<Self>) {
        let Job {
            books,
            outputs,
            warnings,
            ..
        } = &*self.job;
        self.job.begin();
        sampler::start(&self.job);
        embedding::register(Arc::downgrade(self) as Weak<dyn embedding::StatusSource>);
        let this = Arc::clone(self);
        let feed: StatusFeed = Arc::new(move || this.status_for(Occasion::Periodic));
        outputs.start(&feed, &self.statuses.evidence, books, warnings);
    }

    /// The status now, or the last one if the job has ended.
    pub fn status(&self) -> Status {
        self.status_for(Occasion::Asked)
    }

    fn status_for(&self, occasion: Occasion) -> Status {
        uncounted(|| {
            let last = || {
                self.job
                    .is_of_this_process()
                    .then(|| self.last_status.lock().clone())?
            };
            (self.live_status(occasion).or_else(last))
                .unwrap_or_else(|| self.job.outputs.identity.status())
        })
    }

    fn live_status(&self, occasion: Occasion) -> Option<Status> {
        let status = self.job.is_live().then(|| {
            self.job.books.devices.discover();
            let status = self.take_status(occasion);
            (self.job.outputs).note_status(&self.job.books, status.written_at);
            status
        });
        // The job may have ended meanwhile, and closed its accounts.
        status.filter(|_| self.job.is_live())
    }

    fn take_status(&self, occasion: Occasion) -> Status {
        let Job {
            books,
            outputs,
            warnings,
            ..
        } = &*self.job;
        self.statuses
            .take(&outputs.identity, books, warnings, occasion)
    }

    /// Ends the job, once, and waits briefly for its files. `how` runs only if the job is live.
    pub fn end(&self, how: impl FnOnce() -> Ending) {
        if self.stop(how, |_, ended| ended) {
            self.finish_outputs();
        }
    }

    /// Takes the last figures now, and leaves it to [`exit`](Self::exit) to say how the job ended.
    pub fn end_at_exit(&self) {
        self.stop(
            || Ending::ProcessExit(None),
            |plain, ended| {
                *self.status_if_failed.lock() = Some(ended);
                plain
            },
        );
    }

    /// Ends the job because the process exits, with this status if it is known.
    pub fn exit(&self, code: Option<i32>) {
        self.end(|| Ending::ProcessExit(code));
        let Some(mut failed) = self.status_if_failed.lock().take() else {
            return;
        };
        if let Some(last) = &mut *self.last_status.lock() {
            if code == Some(0) {
                let (reason, at) = (ExitReason::Finished, unix_now());
                (last.running, last.exit) = (None, Some(build!(Exit { reason, at })));
            } else {
                failed.exit.iter_mut().for_each(|exit| exit.code = code);
                *last = failed;
            }
        }
        self.finish_outputs();
    }

    /// Stops the measuring, and returns whether this call has done so. `choose` picks the last
    /// status from one without the ending and one with it.
    fn stop(
        &self,
        how: impl FnOnce() -> Ending,
        choose: impl FnOnce(Status, Status) -> Status,
    ) -> bool {
        self.job.is_live()
            && uncounted(|| {
                let traced = ending::trace(&self.job, how());
                let mut last_status = self.last_status.lock();
                if !self.job.end() {
                    return false;
                }
                self.job.books.other_memory.thread.stop();
                let plain = self.take_status(Occasion::Last);
                let mut ended = plain.clone();
                traced.write_into(&mut ended, &self.job);
                *last_status = Some(choose(plain, ended));
                drop(last_status);
                (self.job.books.devices.iter()).for_each(|(_, device)| device.close());
                true
            })
    }

    fn finish_outputs(&self) {
        uncounted(|| {
            let account = self.last_status.lock().as_ref().and_then(|status| {
                embedding::retire(&status.trainer, || status.to_json());
                out_of_memory::at_end(status)
            });
            self.job.outputs.finish();
            if let Some(account) = account {
                // Not `eprint!`, which panics on a closed pipe.
                let _ = std::io::stderr().write_all(account.as_bytes());
            }
        });
    }
}

impl embedding::StatusSource for Lifecycle {
    fn id(&self) -> &str {
        &self.job.outputs.identity.trainer
    }

    fn status_json(&self) -> Option<Vec<u8>> {
        Some(self.live_status(Occasion::Periodic)?.to_json())
    }
}
