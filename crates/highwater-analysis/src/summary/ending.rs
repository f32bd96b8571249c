//! How a job ended, and what is known about its failure.

use super::moment::Moment;
use super::position::{Position, Stretch};
use super::tables::Tables;
use crate::words::names;
use crate::words::text::{bytes, duration, plain, tag_list};
use highwater_status::other_memory::Card;
use highwater_status::{Exit, ExitReason, OutOfMemory};
use serde::Serialize;
use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Ending {
    pub reason: ExitReason,
    #[serde(flatten)]
    pub at: Position,
    pub message: Option<String>,
    /// The size of the allocation that was refused.
    pub requested_bytes: Option<u64>,
    /// The exit status that the program gave to `process::exit`.
    pub code: Option<i32>,
    pub tags: BTreeMap<String, String>,
}

impl From<&Exit> for Ending {
    fn from(exit: &Exit) -> Self {
        Self {
            reason: exit.reason,
            at: Position::new(Stretch::step(exit.step), exit.location.as_ref()),
            message: exit.message.clone(),
            requested_bytes: exit.requested_bytes,
            code: exit.code,
            tags: exit.tags.clone(),
        }
    }
}

impl From<&OutOfMemory> for Ending {
    fn from(error: &OutOfMemory) -> Self {
        Self {
            reason: ExitReason::OutOfMemory,
            at: Position::new(Stretch::default(), Some(&error.location)),
            requested_bytes: error.requested_bytes,
            ..Self::default()
        }
    }
}

impl Ending {
    pub fn is_bad(&self) -> bool {
        self.reason != ExitReason::Finished && self.code != Some(0)
    }

    /// Whether the job ended badly, and not because its user pressed Ctrl-C.
    pub fn is_death(&self) -> bool {
        self.is_bad() && !self.is_interrupt()
    }

    /// Python raises an error for Ctrl-C. A program that handles SIGINT itself exits with 130.
    fn is_interrupt(&self) -> bool {
        let message = self.message.as_deref().unwrap_or_default();
        self.reason != ExitReason::OutOfMemory
            && (message.starts_with("KeyboardInterrupt") || self.code == Some(130))
    }

    pub fn verdict(&self) -> String {
        match (self.reason, self.code) {
            _ if self.is_interrupt() => "interrupted".into(),
            (ExitReason::Error | ExitReason::Unknown, Some(code)) => format!("exit status {code}"),
            (reason, _) => names::ending(reason).into(),
        }
    }

    pub fn sentence(&self) -> String {
        let message = self.message.as_deref().map(plain);
        let message = message.map_or(String::new(), |text| format!(": {text}"));
        format!("{}{}{message}", self.verdict(), self.at.suffix())
    }

    /// `It asked for 3.00 GiB at src/model.rs:80`, or as much of that as it and its `failure` know.
    pub fn request(&self, failure: Option<&Failure>) -> Option<String> {
        let size = failure
            .and_then(|it| it.ending.requested_bytes)
            .or(self.requested_bytes);
        match (size.map(bytes), failure.and_then(|it| it.source.as_deref())) {
            (size, Some(source)) => {
                let size = size.unwrap_or_else(|| "memory".into());
                Some(format!("It asked for {size} at {}", plain(source)))
            }
            (size, None) => Some(format!("It asked for {}", size?)),
        }
    }

    pub fn tag_list(&self) -> Option<String> {
        tag_list(&self.tags)
    }

    /// Whether both tell of one event. Either may lack the step.
    pub fn is_same_as(&self, other: &Self) -> bool {
        let steps = self.at.stretch.step.zip(other.at.stretch.step);
        (self.reason, &self.at.scope) == (other.reason, &other.at.scope)
            && steps.is_none_or(|(mine, theirs)| mine == theirs)
    }
}

/// An error, a panic or a kill. The job may have survived an error or a panic.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Failure {
    #[serde(flatten)]
    pub ending: Ending,
    /// The user's code that asked for the memory that was refused.
    pub source: Option<String>,
    /// The device's memory when it failed.
    pub moment: Option<Moment>,
    /// The step up to the failure.
    pub tables: Option<Tables>,
    /// How much older than the moment's size its origins, its blocks and the tables may be.
    pub details_age_seconds: Option<f64>,
    /// The whole GPU when it ran out.
    pub card: Option<Card>,
}

impl From<Ending> for Failure {
    fn from(ending: Ending) -> Self {
        Self {
            ending,
            ..Self::default()
        }
    }
}

impl From<&highwater_status::Failure> for Failure {
    fn from(failure: &highwater_status::Failure) -> Self {
        let moment = Moment::from(&failure.moment);
        Self {
            ending: Ending {
                reason: failure.reason,
                at: moment.at.clone(),
                message: failure.message.clone(),
                requested_bytes: failure.requested_bytes,
                code: None,
                tags: moment.tags.clone(),
            },
            source: failure.source.clone(),
            moment: Some(moment),
            tables: Some(Tables::of_moment(&failure.moment)),
            details_age_seconds: failure.details_age,
            card: failure.card,
        }
    }
}

impl Failure {
    /// Says which figures are older than the others, if any are.
    pub fn age_note(&self) -> Option<String> {
        let age = duration(self.details_age_seconds?);
        Some(format!(
            "The total and the model data are from the trainer's last reading. The origins, the \
             blocks and the scopes are up to {age} older."
        ))
    }
}
