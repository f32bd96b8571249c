//! Errors and panics: whether they mean "out of memory", and where they arose.

use crate::account::Level;
use crate::names::Spot;
use crate::own::{Own, lock};
use crate::status::ExitReason;
use crate::tracker::Core;
use crate::{DeviceId, current};
use highwater_runtime::Uncounted;
use std::any::Any;
use std::fmt::{Debug, Display};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

const MAX_MESSAGE_BYTES: usize = 1000;
/// How CUDA and its libraries, candle, tch and burn say it; in lower case, and without separators.
const DEVICE_FULL: [&str; 3] = [
    "outofmemory",
    "statusallocfailed",
    "cudaerrormemoryallocation",
];
/// How Rust's collections and the C library say it.
const HOST_FULL: [&str; 2] = ["memoryallocatorreturned", "cannotallocatememory"];

/// An error or a panic, as text. Error types differ from one framework to the next, and text is
/// what they share.
#[derive(Clone, Debug, Default)]
pub(crate) struct Report {
    pub reason: ExitReason,
    pub message: Option<String>,
    panicked: bool,
    on_host: bool,
    /// `Display` and `Debug`: a wrapper shows the error inside it in one or the other.
    forms: [String; 2],
}

impl Report {
    pub fn error(display: &dyn Display, debug: &dyn Debug) -> Self {
        // The first backtrace that is printed loads tens of megabytes of symbols for good, which
        // would pass for the trainer's peak. Later ones keep a little that their error frees.
        static HAS_SYMBOLS: AtomicBool = AtomicBool::new(false);
        let print = || [format!("{display:#}"), format!("{debug:?}")];
        if HAS_SYMBOLS.load(Relaxed) {
            return Self::new(ExitReason::Error, print());
        }
        let mut forms = Own::<[String; 2]>::default();
        {
            let _own = Uncounted::begin();
            *forms = print();
        }
        HAS_SYMBOLS.fetch_or(
            forms.iter().any(|form| backtrace_at(form).is_some()),
            Relaxed,
        );
        Self::new(ExitReason::Error, forms.clone())
    }

    pub fn panic(payload: &(dyn Any + Send)) -> Self {
        let text = (payload.downcast_ref::<&str>().copied())
            .or_else(|| payload.downcast_ref::<String>().map(String::as_str));
        Self::new(
            ExitReason::Panic,
            [text.unwrap_or_default().to_owned(), String::new()],
        )
    }

    /// A panic whose message can't be seen from here.
    pub fn unwinding() -> Self {
        Self::new(ExitReason::Panic, Default::default())
    }

    fn new(reason: ExitReason, mut forms: [String; 2]) -> Self {
        // A backtrace names functions such as `retry_when_out_of_memory`.
        for form in &mut forms {
            form.truncate(backtrace_at(form).unwrap_or(form.len()));
        }
        let mut plain = forms.concat().to_ascii_lowercase();
        plain.retain(|letter| !matches!(letter, ' ' | '_' | '-'));
        let on_host = HOST_FULL.iter().any(|words| plain.contains(words));
        let is_full = on_host || DEVICE_FULL.iter().any(|words| plain.contains(words));
        let line = first_line(&forms[0]);
        Self {
            reason: if is_full {
                ExitReason::OutOfMemory
            } else {
                reason
            },
            message: Some(line[..line.floor_char_boundary(MAX_MESSAGE_BYTES)].to_owned())
                .filter(|message| !message.is_empty()),
            panicked: reason == ExitReason::Panic,
            on_host,
            forms,
        }
    }

    /// Whether `later` is this one on its way out, and not another after this one was handled.
    pub fn leads_to(&self, later: &Self) -> bool {
        let quoted = |form: &String| {
            let line = first_line(form);
            !line.is_empty() && later.forms.iter().any(|text| text.contains(line))
        };
        (self.panicked && later.panicked)
            || (self.reason == ExitReason::OutOfMemory && later.reason == ExitReason::OutOfMemory)
            || self.forms.iter().any(quoted)
    }
}

fn backtrace_at(text: &str) -> Option<usize> {
    text.find("   0: ")
}

fn first_line(text: &str) -> &str {
    text.trim_start()
        .lines()
        .next()
        .unwrap_or_default()
        .trim_end()
}

/// A [`Report`], and how things stood where it arose.
#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub report: Report,
    pub spot: Option<Spot>,
    pub step: Option<u64>,
    /// The thread whose stack knows whether it was handled, while there is one.
    pub thread: Option<u32>,
    pub levels: Vec<(DeviceId, Level)>,
    /// The index of the thread's main device.
    device: usize,
    at: Instant,
    /// For a panic whose message isn't known yet: the error before it, which it may have unwrapped.
    suspect: Option<Arc<Self>>,
}

impl Failure {
    /// How things stood at the last readings, with no report yet.
    pub fn here(core: &Core, spot: Option<Spot>, step: Option<u64>, device: usize) -> Self {
        let levels = (core.devices.iter().filter(|_| spot.is_some()))
            .filter_map(|(_, device)| Some((device.meter.device, device.with(|a| a.level())?)))
            .collect();
        let thread = Some(current::thread_number());
        Self {
            report: Report::default(),
            spot,
            step,
            thread,
            levels,
            device,
            at: Instant::now(),
            suspect: None,
        }
    }

    /// A failure of a worker thread since `step` began, as one of this thread's.
    pub fn of_worker(core: &Core, step: u64, began: Instant) -> Option<Arc<Self>> {
        let last = lock(&core.ending.last_failure).clone();
        let mut failure = last.filter(|last| last.step.is_none() && last.at >= began)?;
        let own = Arc::make_mut(&mut failure);
        (own.thread, own.step) = (Some(current::thread_number()), Some(step));
        Some(failure)
    }

    /// The failure that `report` tells of: the one `before` with what is now known, or a new one.
    /// Each out-of-memory error is counted once, however many regions it passes through.
    pub fn follow(
        core: &Core,
        before: Option<Arc<Self>>,
        mut report: Report,
        new: impl FnOnce() -> Self,
    ) -> Arc<Self> {
        let is_cause = |failure: &Arc<Self>| failure.report.leads_to(&report);
        let mut failure = match before {
            Some(cause) if is_cause(&cause) => {
                let unwrapped = cause.suspect.clone().filter(is_cause);
                Arc::unwrap_or_clone(unwrapped.unwrap_or(cause))
            }
            other => Self {
                suspect: other.filter(|_| report.panicked),
                ..new()
            },
        };
        if failure.report.reason == ExitReason::OutOfMemory {
            report.reason = ExitReason::OutOfMemory;
        } else if report.reason == ExitReason::OutOfMemory {
            let host = core
                .devices
                .position(DeviceId::Cpu)
                .filter(|_| report.on_host);
            if let Some(device) = core.devices.get(host.unwrap_or(failure.device)) {
                device.with(|account| {
                    account.ooms += 1;
                    account.last_oom = Some((
                        highwater_status::unix_now(),
                        failure.spot.unwrap_or_default(),
                    ));
                });
            }
        }
        if report.reason != ExitReason::Error {
            core.publish_now();
        }
        failure.report = report;
        let failure = Arc::new(failure);
        *lock(&core.ending.last_failure) = Some(Arc::clone(&failure));
        failure
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reason(text: &str) -> ExitReason {
        Report::error(&text, &()).reason
    }

    #[test]
    fn each_library_is_understood_when_it_is_out_of_memory() {
        let refused = Vec::<u8>::new()
            .try_reserve(isize::MAX as usize)
            .unwrap_err()
            .to_string();
        for text in [
            "DriverError(CUDA_ERROR_OUT_OF_MEMORY, \"out of memory\")",
            "CublasError(CUBLAS_STATUS_ALLOC_FAILED)",
            "CUDA out of memory. Tried to allocate 2.00 GiB",
            "Cannot allocate memory (os error 12)",
            &refused,
        ] {
            assert_eq!(reason(text), ExitReason::OutOfMemory, "{text}");
        }
    }

    #[test]
    fn other_errors_are_not_taken_for_it() {
        let overflow = Vec::<u64>::new()
            .try_reserve(usize::MAX)
            .unwrap_err()
            .to_string();
        for text in [
            "no room for the checkpoint",
            "CUDA_ERROR_ILLEGAL_ADDRESS: an illegal memory access",
            "shape mismatch\n   0: capture\n   1: trainer::retry_when_out_of_memory",
            &overflow,
        ] {
            assert_eq!(reason(text), ExitReason::Error, "{text}");
        }
    }
}
