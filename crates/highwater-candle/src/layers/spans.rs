//! Measuring a model's own `tracing` spans as scopes, forward and backward.

use super::path;
use super::span_model::{Covered, ModelSpan, await_graph};
use crate::counter;
use crate::driver::Visit;
use crate::tape::OpenCall;
use highwater::adapter::{enter_scope_at, uncounted};
use highwater::{Guard, Phase};
use std::cell::RefCell;
use std::fmt;
use std::sync::Arc;
use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id};
use tracing::{Metadata, Subscriber};
use tracing_subscriber::filter::{FilterExt, Targets, filter_fn};
use tracing_subscriber::layer::{Context, Filter, Layer, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;

/// Measures the `tracing` spans of candle-transformers' models as scopes, forward and backward.
///
/// Call it before you build the model, since a span that is made earlier stays off. The scopes are
/// named after the model's weights, which you must [`track`](crate::track), or load through
/// [`track_builder`](crate::track_builder).
///
/// It installs the global `tracing` subscriber. If you have one of your own, add [`span_layer`] to
/// that instead.
///
/// ```
/// highwater_candle::hook_spans()?;
/// # candle_core::Result::Ok(())
/// ```
///
/// # Errors
///
/// It fails if the process has a global subscriber already.
pub fn hook_spans() -> candle_core::Result<()> {
    let models = Targets::new().with_target("candle_transformers", LevelFilter::TRACE);
    let subscriber = tracing_subscriber::registry().with(span_layer(models));
    tracing::subscriber::set_global_default(subscriber).map_err(|_| {
        candle_core::Error::msg(
            "`hook_spans` can't install its `tracing` subscriber, since the program has one: add \
             `highwater_candle::span_layer` to that one",
        )
    })
}

/// The layer behind [`hook_spans`], for a subscriber of your own or for other crates' spans. It
/// measures the spans that `filter` chooses.
///
/// ```
/// use tracing::Level;
/// use tracing_subscriber::{filter::Targets, prelude::*};
///
/// let models = Targets::new().with_target("my_models", Level::TRACE);
/// tracing_subscriber::registry().with(highwater_candle::span_layer(models)).init();
/// ```
pub fn span_layer<S>(filter: impl Filter<S> + 'static) -> impl Layer<S>
where
    S: Subscriber + for<'span> LookupSpan<'span>,
{
    // Highwater's spans would measure themselves, and wanting events would keep its warnings off
    // standard error.
    let foreign = filter_fn(|meta| meta.is_span() && meta.target() != "highwater");
    SpanScopes.with_filter(foreign.with_max_level_hint(LevelFilter::TRACE).and(filter))
}

struct SpanScopes;

impl<S: Subscriber + for<'span> LookupSpan<'span>> Layer<S> for SpanScopes {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let Some(span) = context.span(id) else { return };
        uncounted(|| {
            span.extensions_mut()
                .replace(Arc::new(match highwater::current_phase() {
                    None | Some(Phase::Other) => {
                        ModelSpan::lasting(attributes.metadata(), counter::now())
                    }
                    Some(_) => ModelSpan::passing(attributes.metadata()),
                }));
        });
    }

    fn on_enter(&self, id: &Id, context: Context<'_, S>) {
        if highwater::is_active() {
            let span = context.span(id);
            if let Some(span) = span.and_then(|span| span.extensions().get().cloned()) {
                with_thread(|thread| thread.enter(id, span));
            }
        }
    }

    fn on_exit(&self, id: &Id, _: Context<'_, S>) {
        with_thread(|thread| thread.exit(id));
    }
}

/// Does nothing while the thread is ending, or for a span that another layer opens in answer to one
/// of Highwater's.
fn with_thread(then: impl FnOnce(&mut Thread)) {
    thread_local! {
        static THREAD: RefCell<Thread> = RefCell::default();
    }
    uncounted(|| {
        let _ =
            THREAD.try_with(|thread| thread.try_borrow_mut().map(|mut thread| then(&mut thread)));
    });
}

/// The spans that a thread has entered, and the scopes that are open for them. Both begin with the
/// outermost.
#[derive(Default)]
struct Thread {
    entered: Vec<EnteredSpan>,
    scopes: Vec<OpenScope>,
    outermost_names: Vec<&'static str>,
}

struct EnteredSpan {
    id: Id,
    span: Arc<ModelSpan>,
    first_visit: Option<FirstVisit>,
}

/// What is gathered while a span is entered for the first time.
struct FirstVisit {
    first_number: u64,
    children: Covered,
    /// The names of the spans without weights that have had their first visit inside it.
    child_names: Vec<&'static str>,
}

/// The fields close in this order.
struct OpenScope {
    _call: Option<OpenCall>,
    _guard: Guard,
    /// The innermost path from weights' names that is open with this scope.
    path: Arc<str>,
    /// The scope closes with the span at this index of `Thread::entered`, at the latest.
    span: usize,
    /// Whether it stands in for a span whose path isn't known yet.
    is_provisional: bool,
}

impl Thread {
    fn enter(&mut self, id: &Id, span: Arc<ModelSpan>) {
        highwater::imply_phase(Phase::Forward);
        let mut known = span.knowledge().clone();
        let is_first = known.label.is_none();
        if is_first && span.is_layer() {
            span.cover_neighbours();
            known = span.knowledge().clone();
        }
        match (known.covered.path(), &known.label) {
            (Some(path), _) => self.open_module(path, span.metadata),
            (None, Some(label)) => {
                let path = self.scopes.last().map(|outer| outer.path.clone());
                self.open(label, path.unwrap_or_default(), span.metadata, None);
            }
            (None, None) => {}
        }
        if !is_first && self.entered.is_empty() {
            self.outermost_names.clear();
        }
        let first_visit = is_first.then(|| FirstVisit {
            first_number: counter::now(),
            children: Covered::default(),
            child_names: Vec::new(),
        });
        let id = id.clone();
        self.entered.push(EnteredSpan {
            id,
            span,
            first_visit,
        });
    }

    /// Opens the scope of a module. In their first visit the spans around it have no path yet, so
    /// the levels of this path stand in for them, until a layer comes that lies elsewhere.
    fn open_module(&mut self, module: &str, source: &Metadata<'_>) {
        let is_left = |open: &mut OpenScope| {
            open.is_provisional && path::inside(&open.path, module).is_none()
        };
        while self.scopes.pop_if(is_left).is_some() {}
        let unnamed = self
            .entered
            .iter()
            .rev()
            .take_while(|outer| outer.first_visit.is_some())
            .count();
        if unnamed > 0 {
            for level in path::levels(path::parent(module)) {
                self.open_path(level, source, Some(self.entered.len() - unnamed));
            }
        }
        self.open_path(module, source, None);
    }

    fn open_path(&mut self, path: &str, source: &Metadata<'_>, until: Option<usize>) {
        let outer = self.scopes.last().map_or("", |outer| &outer.path);
        if path::inside(path, outer).is_none() {
            self.open(
                path::inside(outer, path).unwrap_or(path),
                path.into(),
                source,
                until,
            );
        }
    }

    /// A provisional scope has the index of the span `until` whose end it may last.
    fn open(&mut self, name: &str, path: Arc<str>, source: &Metadata<'_>, until: Option<usize>) {
        let guard = enter_scope_at(name, &SpanLine(source));
        let goes_backward = Visit::in_phase(highwater::current_phase()) == Visit::Forward;
        self.scopes.push(OpenScope {
            _call: goes_backward
                .then(|| OpenCall::new(guard.scope_id(), None))
                .flatten(),
            _guard: guard,
            path,
            span: until.unwrap_or(self.entered.len()),
            is_provisional: until.is_some(),
        });
    }

    fn exit(&mut self, id: &Id) {
        let Some(index) = self.entered.iter().rposition(|entered| entered.id == *id) else {
            return;
        };
        while self.scopes.pop_if(|open| open.span >= index).is_some() {}
        // A span that is left out of order takes those inside it along.
        self.entered.truncate(index + 1);
        let Some(EnteredSpan {
            span, first_visit, ..
        }) = self.entered.pop()
        else {
            return;
        };
        if let Some(visit) = first_visit {
            self.finish_first_visit(&span, visit);
        }
        if let Some(outer) = self.outer_first_visit() {
            outer
                .children
                .add_child(&span.knowledge().covered, span.is_layer());
        }
    }

    fn outer_first_visit(&mut self) -> Option<&mut FirstVisit> {
        self.entered
            .iter_mut()
            .rev()
            .find_map(|outer| outer.first_visit.as_mut())
    }

    fn finish_first_visit(&mut self, span: &Arc<ModelSpan>, visit: FirstVisit) {
        if visit.children.path().is_some() {
            span.knowledge().covered = visit.children;
        } else if !span.is_layer() {
            span.cover_neighbours();
        }
        let name = span.metadata.name();
        let siblings = match self.outer_first_visit() {
            Some(outer) => &mut outer.child_names,
            None => &mut self.outermost_names,
        };
        span.knowledge().label = Some(
            match siblings.iter().filter(|other| **other == name).count() {
                0 => name.into(),
                earlier => format!("{name}_{earlier}").into(),
            },
        );
        siblings.push(name);
        await_graph(Arc::clone(span), visit.first_number..counter::now());
    }
}

/// Where a span is declared, as `path:line`.
struct SpanLine<'a>(&'a Metadata<'a>);

impl fmt::Display for SpanLine<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (self.0.file().zip(self.0.line())).map_or(Ok(()), |(file, line)| write!(f, "{file}:{line}"))
    }
}
