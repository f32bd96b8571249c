//! The thread that opens NVML, closes it for a pause, and opens it afresh while a GPU is missing.

use super::gpu::DriverFailure;
use super::pause::PauseFiles;
use super::reader;
use super::readings::{Caller, Health, MAX_AGE, Readings};
use super::session::Session;
use highwater_runtime::spawn_background;
use nvml_wrapper::error::NvmlError;
use parking_lot::Mutex;
use std::sync::Arc;
use std::time::{Duration, Instant};

const TICK: Duration = Duration::from_millis(500);
const MAX_GPUS: u32 = 64;
/// The delay before NVML is opened afresh starts here, and doubles with each attempt.
const FIRST_DELAY: Duration = Duration::from_secs(1);
const MAX_DELAY: Duration = Duration::from_secs(16);
/// Opening NVML can take seconds, in which the healthy GPUs aren't read either.
const MAX_DELAY_WHILE_SOME_ANSWER: Duration = Duration::from_secs(256);

pub struct Supervisor {
    session: Arc<Session>,
    readings: Arc<Mutex<Readings>>,
    pause_files: PauseFiles,
    reader_count: u32,
    /// `None` while every GPU answers.
    retry: Option<Retry>,
}

struct Retry {
    since: Instant,
    delay: Duration,
    /// How many GPUs were missing. When one more goes, the delay starts over.
    missing: u32,
}

impl Supervisor {
    pub fn new(
        session: Arc<Session>,
        readings: Arc<Mutex<Readings>>,
        pause_files: PauseFiles,
    ) -> Self {
        Self {
            session,
            readings,
            pause_files,
            reader_count: 0,
            retry: None,
        }
    }

    /// Runs until the session stops.
    pub fn run(mut self) {
        let mut must_open = true;
        loop {
            if self.pause_if_asked() {
                must_open = true;
            } else if std::mem::take(&mut must_open) {
                self.retry = None;
                self.reopen();
            } else {
                self.retry_if_due();
            }
            if !self.session.wait(self.session.round(), TICK) {
                self.session.close();
                return;
            }
        }
    }

    /// Returns whether NVML is paused.
    fn pause_if_asked(&mut self) -> bool {
        let before = self.readings.lock().paused;
        let Some(file) = self.pause_files.find() else {
            if before.is_some() {
                tracing::info!("the pause file is gone, so NVML is opened again");
                self.readings.lock().paused = None;
            }
            return false;
        };
        if before == Some(true) {
            return true;
        }
        self.readings.lock().paused = Some(false);
        if self.session.close() {
            tracing::info!(?file, "closed NVML until the pause file is removed");
            let mut readings = self.readings.lock();
            readings.mark_down(|_| true);
            readings.paused = Some(true);
        } else if before.is_none() {
            tracing::warn!(
                ?file,
                "can't close NVML for the pause while a call to it is under way: if this lasts, \
                 restart the exporter, which then starts paused"
            );
        }
        true
    }

    fn retry_if_due(&mut self) {
        let (answering, missing) = {
            let readings = self.readings.lock();
            (readings.answering(), readings.missing())
        };
        let after = |delay| Retry {
            since: Instant::now(),
            delay,
            missing,
        };
        match &self.retry {
            _ if answering > 0 && missing == 0 => self.retry = None,
            // After a slow start of NVML, healthy GPUs are missing too until their next reading.
            Some(retry) if missing <= retry.missing || retry.since.elapsed() < MAX_AGE => {
                if retry.since.elapsed() >= retry.delay {
                    let max_delay = match answering {
                        0 => MAX_DELAY,
                        _ => MAX_DELAY_WHILE_SOME_ANSWER,
                    };
                    let delay = max_delay.min(retry.delay * 2);
                    self.reopen();
                    self.retry = Some(after(delay));
                }
            }
            _ => self.retry = Some(after(FIRST_DELAY)),
        }
    }

    /// If a stuck call keeps NVML open, the readers that failed still try again.
    fn reopen(&mut self) {
        self.readings.lock().begin_calls(Caller::Supervisor);
        let result = match self.session.close() {
            true => self.open(),
            false => Ok(()),
        };
        let health = match result {
            Ok(()) => Health::Working,
            Err(_) => Health::Failing,
        };
        let has_changed = self.readings.lock().end_calls(Caller::Supervisor, health);
        self.readings.lock().open_failure = result.as_ref().err().map(|error| match error {
            NvmlError::LibloadingError(_) => DriverFailure::NotInstalled,
            NvmlError::NotFound => DriverFailure::Broken("it finds no GPU".into()),
            error => DriverFailure::Broken(error.to_string()),
        });
        if let Err(error) = result {
            self.readings.lock().mark_down(|_| true);
            if has_changed {
                tracing::warn!(
                    %error,
                    "no GPU answers NVML, so only trainers are served until one does: install \
                     NVIDIA's driver, give the container its GPUs, or turn the gpu collector off"
                );
            }
        }
        self.session.start_round();
    }

    fn open(&mut self) -> Result<(), NvmlError> {
        let count = self.session.open()?.min(MAX_GPUS);
        self.readings.lock().gpu_count = count;
        if count == 0 {
            return Err(NvmlError::NotFound);
        }
        for index in self.reader_count..count {
            let (session, readings) = (self.session.clone(), self.readings.clone());
            spawn_background("hw-nvml-gpu", move || {
                reader::run(index, &session, &readings)
            })
            .map_err(|_| NvmlError::OperatingSystem)?;
            self.reader_count += 1;
        }
        Ok(())
    }
}
