//! Measuring the spans that other crates have as scopes.

mod siblings;

use crate::region::job::any_is_live;
use crate::region::thread::with_stack;
use crate::tracker::regions::{Guard, enter_scope_at};
use highwater_runtime::Uncounted;
use siblings::{Parent, Siblings};
use std::cell::RefCell;
use tracing::level_filters::LevelFilter;
use tracing::{Subscriber, span::Id};
use tracing_subscriber::filter::{FilterExt, filter_fn};
use tracing_subscriber::layer::{Context, Filter, Layer};
use tracing_subscriber::registry::LookupSpan;

/// A `tracing` layer that measures each span that `filter` chooses as a [`scope`](crate::scope) of
/// the same name, while the span is entered. It takes the `layer` feature.
///
/// Different spans of one name in one parent are numbered in the order of their first entry:
/// `layer`, `layer_1`, `layer_2`. Install the subscriber before you build the model, since a span
/// that is made without one stays off.
///
/// ```
/// use highwater::{Phase, Tracker};
/// use tracing::Level;
/// use tracing_subscriber::{filter::Targets, prelude::*};
///
/// let filter = Targets::new().with_target("some_model", Level::TRACE);
/// tracing_subscriber::registry().with(highwater::scope_layer(filter)).init();
///
/// let tracker = Tracker::builder().publish(false).build();
/// let _attached = tracker.attach();
/// let step = highwater::enter_step();
/// for _ in 0..2 {
///     let _entered = tracing::trace_span!(target: "some_model", "layer").entered();
/// }
/// drop(step);
/// assert!(tracker.status().devices[0].scope("layer_1", Phase::Other).is_some());
/// ```
pub fn scope_layer<S>(filter: impl Filter<S> + 'static) -> impl Layer<S>
where
    S: Subscriber + for<'span> LookupSpan<'span>,
{
    // Our own spans would measure themselves, and wanting events would keep warnings off stderr.
    let foreign = filter_fn(|meta| meta.is_span() && meta.target() != "highwater");
    Scopes.with_filter(foreign.with_max_level_hint(LevelFilter::TRACE).and(filter))
}

struct Scopes;

/// Where a span is declared, as `path:line`.
struct SpanLine<'a>(&'a tracing::Metadata<'a>);

impl std::fmt::Display for SpanLine<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        (self.0.file().zip(self.0.line())).map_or(Ok(()), |(file, line)| write!(f, "{file}:{line}"))
    }
}

#[derive(Default)]
struct Thread {
    entered: Vec<(Id, Guard)>,
    siblings: Siblings,
}

/// Does nothing while the thread is ending, or for a span that another layer opens in answer to
/// one of ours.
fn with_thread(then: impl FnOnce(&mut Thread) -> Option<()>) {
    thread_local! {
        static THREAD: RefCell<Thread> = RefCell::default();
    }
    let _uncounted = Uncounted::begin();
    let _ = THREAD.try_with(|thread| then(&mut *thread.try_borrow_mut().ok()?));
}

impl<S: Subscriber + for<'span> LookupSpan<'span>> Layer<S> for Scopes {
    fn on_enter(&self, id: &Id, context: Context<'_, S>) {
        if !any_is_live() {
            return;
        }
        with_thread(|thread| {
            let parent = with_stack(|stack| {
                let open = stack.context();
                Some(Parent {
                    tracker: stack.job().serial,
                    scope: open.unwrap_or_default().scope,
                    visit: open.map(|open| open.region),
                })
            })?;
            let metadata = context.metadata(id)?;
            let name = metadata.name();
            let label = (thread.siblings).label(parent, name, id, |other| context.exists(other));
            let guard = enter_scope_at(label, &SpanLine(metadata));
            thread.entered.push((id.clone(), guard));
            Some(())
        });
    }

    fn on_exit(&self, id: &Id, _: Context<'_, S>) {
        with_thread(|thread| {
            let place = thread.entered.iter().rposition(|open| open.0 == *id)?;
            drop(thread.entered.remove(place));
            Some(())
        });
    }
}
