//! The settings that a program can give in code, and the assembly of the export's parts.

use crate::collector::Collector;
use crate::collector::endpoint::Endpoint;
use crate::environment::{Environment, MILLISECONDS};
use crate::guard::{Export, FlushGuard};
use crate::layer::queueing_layer;
use crate::queue::Queue;
use crate::resources::Resources;
use crate::sampler;
use crate::schedule::Schedule;
use crate::sender::Sender;
use highwater_runtime::Uncounted;
use std::fmt;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;
use tracing::Subscriber;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{Layer, registry::LookupSpan};

/// Settings for the export. Each method overrides the environment variable that it names.
///
/// ```
/// # unsafe { std::env::set_var("OTEL_SDK_DISABLED", "true") };
/// use tracing_subscriber::prelude::*;
///
/// let (layer, _flush) = highwater_otel::Builder::new()
///     .endpoint("https://collector.example:4318")
///     .header("authorization", "Bearer 123")
///     .first_steps(2)
///     .every(1000)
///     .build();
/// tracing_subscriber::registry().with(layer).init();
/// ```
#[derive(Default)]
#[must_use]
pub struct Builder {
    endpoint: Option<String>,
    headers: Vec<(String, String)>,
    program: Option<String>,
    first_steps: Option<u64>,
    every: Option<u64>,
    transitions: bool,
    queue_size: Option<usize>,
    flush_timeout: Option<Duration>,
}

impl Builder {
    /// A builder that takes every setting from the environment.
    pub fn new() -> Self {
        Self::default()
    }

    /// The collector's URL. For HTTP, `/v1/traces` is added to it. Default:
    /// `OTEL_EXPORTER_OTLP_ENDPOINT`.
    pub fn endpoint(mut self, url: impl Into<String>) -> Self {
        self.endpoint = Some(url.into());
        self
    }

    /// Sends a header with each request, in addition to those of
    /// `OTEL_EXPORTER_OTLP_HEADERS`. It replaces one of the same name.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// The resource attribute `service.name`, unless the environment sets that. Default: the
    /// executable's file name.
    pub fn program(mut self, name: impl Into<String>) -> Self {
        self.program = Some(name.into());
        self
    }

    /// Scopes and chunk operations get spans in this many steps at the start of the run. Default:
    /// `HIGHWATER_TRACE_STEPS`, or 5.
    pub fn first_steps(mut self, steps: u64) -> Self {
        self.first_steps = Some(steps);
        self
    }

    /// After the first steps, scopes and chunk operations get spans in each step whose number is a
    /// multiple of this. With 0 they get no more. Default: `HIGHWATER_TRACE_EVERY`, or 100.
    pub fn every(mut self, steps: u64) -> Self {
        self.every = Some(steps);
        self
    }

    /// Whether each tensor's change of state gets a span, in the steps in which scopes get one.
    /// Default: false.
    pub fn transitions(mut self, transitions: bool) -> Self {
        self.transitions = transitions;
        self
    }

    /// How many spans can wait to be sent. Default: `OTEL_BSP_MAX_QUEUE_SIZE`, or 32,768.
    pub fn queue_size(mut self, spans: usize) -> Self {
        self.queue_size = Some(spans);
        self
    }

    /// How long the [`FlushGuard`] waits for the collector at most. Default:
    /// `OTEL_BSP_EXPORT_TIMEOUT`, or 3 seconds.
    pub fn flush_timeout(mut self, timeout: Duration) -> Self {
        self.flush_timeout = Some(timeout);
        self
    }

    /// Starts the export. Returns the layer, and the guard that sends the last spans.
    ///
    /// Both do nothing if no collector is named, or if `OTEL_SDK_DISABLED` is true. They also do
    /// nothing, after one warning, if the endpoint, the protocol or a certificate can't be used.
    /// The layer takes only Highwater's spans, and hides nothing from other layers.
    ///
    /// This is a `tracing-opentelemetry` layer, and two such layers panic on a span that both take.
    /// If your subscriber has one already, either filter the target `highwater` out of yours, or
    /// let yours export Highwater's spans and don't add this one.
    #[must_use = "the export ends when the guard is dropped"]
    pub fn build<S>(self) -> (impl Layer<S> + Send + Sync, FlushGuard)
    where
        S: Subscriber + for<'span> LookupSpan<'span> + Send + Sync,
    {
        let _uncounted = Uncounted::begin();
        let mut env = Environment::of_process();
        let started = self.start(&mut env).unwrap_or_else(|cause| {
            env.complain(format!("no traces are exported: {cause}"));
            None
        });
        let layer = (started.as_ref())
            .map(|(export, _)| queueing_layer(Arc::clone(&export.queue), sampler::read(&mut env)));
        env.warn();
        let (export, schedule) = started.unzip();
        // The layer has a filter even when it is off. Beside other filtered layers, a bare `None`
        // appears to want every event, and Highwater's warnings would not reach standard error.
        let schedule = schedule.unwrap_or_else(|| Schedule::new(0, 0, LevelFilter::OFF));
        (layer.with_filter(schedule), FlushGuard::new(export))
    }

    /// Starts the sending thread. Returns `None` if the export is off.
    fn start(&self, env: &mut Environment) -> Result<Option<(Export, Schedule)>, String> {
        let Some(endpoint) = Endpoint::read(self.endpoint.as_deref(), env)? else {
            return Ok(None);
        };
        let (flush_timeout, timeout_setting) = match self.flush_timeout {
            Some(timeout) => (timeout, "`Builder::flush_timeout`"),
            None => {
                let name = "OTEL_BSP_EXPORT_TIMEOUT";
                (env.time_limit(name).unwrap_or(Duration::from_secs(3)), name)
            }
        };
        let export = Export {
            queue: Arc::new(self.queue(env)),
            flush_timeout,
            timeout_advice: format!(
                "check that {} names a collector that this machine can reach ({endpoint}), or \
                 raise {timeout_setting}",
                endpoint.setting
            ),
        };
        let collector = Collector::read(endpoint, &self.headers, env)?;
        let schedule = self.schedule(env);
        let resources = Resources::read(self.program.as_deref(), env);
        Sender::new(Arc::clone(&export.queue), collector, resources).spawn(flush_timeout)?;
        Ok(Some((export, schedule)))
    }

    fn queue(&self, env: &mut Environment) -> Queue {
        let mut spans = |name| {
            env.number(name, "a whole number, from 1")
                .map(NonZeroUsize::get)
        };
        let size = self.queue_size.or_else(|| spans("OTEL_BSP_MAX_QUEUE_SIZE"));
        let batch_size = spans("OTEL_BSP_MAX_EXPORT_BATCH_SIZE");
        let delay: Option<u32> = env.number("OTEL_BSP_SCHEDULE_DELAY", MILLISECONDS);
        Queue::new(
            size.unwrap_or(32_768),
            batch_size.unwrap_or(512),
            Duration::from_millis(delay.unwrap_or(1000).into()),
        )
    }

    fn schedule(&self, env: &mut Environment) -> Schedule {
        let mut steps = |name| env.number(name, "a whole number, from 0");
        let first = self.first_steps.or_else(|| steps("HIGHWATER_TRACE_STEPS"));
        let every = self.every.or_else(|| steps("HIGHWATER_TRACE_EVERY"));
        let level = match self.transitions {
            true => LevelFilter::TRACE,
            false => LevelFilter::DEBUG,
        };
        Schedule::new(first.unwrap_or(5), every.unwrap_or(100), level)
    }
}

/// Leaves out the endpoint and the headers, which may hold secrets.
impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("first_steps", &self.first_steps)
            .field("every", &self.every)
            .finish_non_exhaustive()
    }
}
