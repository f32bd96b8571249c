//! Chooses the spans that are exported.
//!
//! This is a `tracing` filter, because an OpenTelemetry sampler decides only after most of a span's
//! cost has been paid.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id};
use tracing::subscriber::Interest;
use tracing::{Level, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Filter};
use tracing_subscriber::registry::{LookupSpan, SpanRef};

/// Takes every step and phase. It takes scopes and chunk operations only inside the chosen ones.
pub(crate) struct Schedule {
    first: u64,
    every: u64,
    level: LevelFilter,
    /// Numbers the phases that run outside steps, such as evaluations.
    phases_outside_steps: AtomicU64,
}

/// Marks a step or phase whose scopes get spans.
struct Chosen;

impl Schedule {
    pub fn new(first: u64, every: u64, level: LevelFilter) -> Self {
        Self {
            first,
            every,
            level,
            phases_outside_steps: AtomicU64::new(0),
        }
    }

    fn chooses(&self, number: u64) -> bool {
        number < self.first || number.checked_rem(self.every) == Some(0)
    }

    /// This is false for events, because a warning that a layer takes doesn't go to standard error.
    fn may_take(&self, meta: &Metadata<'_>) -> bool {
        meta.is_span() && meta.target() == "highwater" && *meta.level() <= self.level
    }
}

fn is_step_or_phase(meta: &Metadata<'_>) -> bool {
    *meta.level() <= Level::INFO
}

/// Whether the scopes inside `span` get spans. The filter sees only spans that it took, so a scope
/// that it sees is always inside a chosen step.
fn is_chosen<'a, S: LookupSpan<'a>>(span: SpanRef<'a, S>) -> bool {
    !is_step_or_phase(span.metadata()) || span.extensions().get::<Chosen>().is_some()
}

impl<S: Subscriber + for<'span> LookupSpan<'span>> Filter<S> for Schedule {
    fn callsite_enabled(&self, meta: &'static Metadata<'static>) -> Interest {
        match (self.may_take(meta), is_step_or_phase(meta)) {
            (false, _) => Interest::never(),
            (true, true) => Interest::always(),
            (true, false) => Interest::sometimes(),
        }
    }

    fn enabled(&self, meta: &Metadata<'_>, context: &Context<'_, S>) -> bool {
        self.may_take(meta)
            && (is_step_or_phase(meta) || context.lookup_current().is_some_and(is_chosen))
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(self.level)
    }

    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let Some(span) = context
            .span(id)
            .filter(|span| is_step_or_phase(span.metadata()))
        else {
            return;
        };
        let mut step = StepNumber(None);
        attributes.record(&mut step);
        let chosen = match (step.0, span.parent()) {
            (Some(number), _) => self.chooses(number),
            (None, Some(parent)) => is_chosen(parent),
            (None, None) => self.chooses(self.phases_outside_steps.fetch_add(1, Ordering::Relaxed)),
        };
        if chosen {
            span.extensions_mut().replace(Chosen);
        }
    }
}

/// Finds the `step` field of a span.
struct StepNumber(Option<u64>);

impl Visit for StepNumber {
    fn record_i64(&mut self, field: &Field, value: i64) {
        if field.name() == "step" {
            self.0 = value.try_into().ok();
        }
    }

    fn record_debug(&mut self, _: &Field, _: &dyn fmt::Debug) {}
}
