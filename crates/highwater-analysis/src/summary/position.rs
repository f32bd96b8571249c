//! Where in a run something happened.

use crate::words::text::{layer, plain};
use highwater_status::{Location, Phase};
use serde::Serialize;

/// The part of a run that a moment or a table belongs to: a step, or the time between two steps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Stretch {
    pub step: Option<u64>,
    /// Set only outside steps: how many steps had begun by then.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub steps_before: Option<u64>,
}

impl Stretch {
    pub fn step(step: Option<u64>) -> Self {
        Self {
            step,
            steps_before: None,
        }
    }

    pub fn outside_steps(steps_before: u64) -> Self {
        Self {
            step: None,
            steps_before: Some(steps_before),
        }
    }

    pub fn new(step: Option<u64>, steps_before: u64) -> Self {
        step.map_or(Self::outside_steps(steps_before), |_| Self::step(step))
    }

    /// `step 3`, `after step 3` or `before the first step`.
    pub fn name(self) -> Option<String> {
        match (self.step, self.steps_before) {
            (Some(step), _) => Some(format!("step {step}")),
            (None, Some(0)) => Some("before the first step".into()),
            (None, Some(begun)) => Some(format!("after step {}", begun - 1)),
            (None, None) => None,
        }
    }

    /// The end of a sentence, such as ` in step 3`. It is empty if the stretch is unknown.
    pub fn suffix(self) -> String {
        let preposition = if self.step.is_some() { " in" } else { "" };
        self.name()
            .map_or_else(String::new, |name| format!("{preposition} {name}"))
    }
}

/// A stretch, and the phase and scope that were running. `phase` is `None` if they are unknown.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Position {
    #[serde(flatten)]
    pub stretch: Stretch,
    pub phase: Option<Phase>,
    pub scope: Option<String>,
    /// The class of a layer whose name is a number.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub class: Option<String>,
}

impl Position {
    pub fn new(stretch: Stretch, location: Option<&Location>) -> Self {
        Self {
            stretch,
            phase: location.map(|location| location.phase),
            scope: location
                .map(|location| location.scope.clone())
                .filter(|scope| !scope.is_empty()),
            class: location.and_then(|location| location.class.clone()),
        }
    }

    /// The phase and scope as a trace viewer spells them: `forward blocks.3.attn`.
    pub fn name(&self) -> Option<String> {
        place_name(self.phase, self.layer().as_deref())
    }

    /// The scope, with its class: `3 (GELU)`.
    pub fn layer(&self) -> Option<String> {
        Some(layer(self.scope.as_deref()?, self.class.as_deref()))
    }

    /// The end of a sentence, such as ` in forward attn, step 3`. It is empty if nothing is known.
    pub fn suffix(&self) -> String {
        match (self.name(), self.stretch.name()) {
            (Some(name), Some(stretch)) => format!(" in {name}, {stretch}"),
            (Some(name), None) => format!(" in {name}"),
            (None, _) if self.phase.is_some() => {
                format!("{}, outside any scope", self.stretch.suffix())
            }
            (None, _) => self.stretch.suffix(),
        }
    }
}

/// A phase and a scope in words. The phase `other` isn't worth naming.
pub fn place_name(phase: Option<Phase>, scope: Option<&str>) -> Option<String> {
    match (phase, scope.map(plain)) {
        (None | Some(Phase::Other), scope) => scope,
        (Some(phase), None) => Some(phase.to_string()),
        (Some(phase), Some(scope)) => Some(format!("{phase} {scope}")),
    }
}
