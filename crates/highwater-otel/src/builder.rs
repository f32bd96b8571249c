//! Settings, and putting the layer together.

use crate::client::Client;
use crate::environment::Environment;
use crate::guard::FlushGuard;
use crate::queue::{Intake, Queue};
use crate::request::Encoder;
use crate::schedule::Schedule;
use crate::sender;
use crate::uncounted::Quiet;
use highwater_runtime::Uncounted;
use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::trace::SdkTracerProvider;
use std::fmt;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;
use tracing::Subscriber;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{Layer, registry::LookupSpan};

const TRACES_PATH: &str = "/v1/traces";
const DEFAULT_ENDPOINT: &str = "http://localhost:4318";
const MILLISECONDS: &str = "a whole number of milliseconds";

/// Settings for the export. They start from the environment, and each call overrides it.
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
    first_steps: Option<u64>,
    every: Option<u64>,
    transitions: bool,
    queue_size: Option<usize>,
    flush_timeout: Option<Duration>,
}

impl Builder {
    /// The environment's settings.
    pub fn new() -> Self {
        Self::default()
    }

    /// The collector's address, to which `/v1/traces` is added. Default:
    /// `OTEL_EXPORTER_OTLP_ENDPOINT`.
    pub fn endpoint(mut self, url: impl Into<String>) -> Self {
        self.endpoint = Some(url.into());
        self
    }

    /// Sends a header with each request, beside those of `OTEL_EXPORTER_OTLP_HEADERS`.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// In how many first steps scopes and chunk operations get spans. Default:
    /// `HIGHWATER_TRACE_STEPS`, or 5.
    pub fn first_steps(mut self, steps: u64) -> Self {
        self.first_steps = Some(steps);
        self
    }

    /// Later, they get spans in each step whose number is a multiple of this; with 0, in none.
    /// Default: `HIGHWATER_TRACE_EVERY`, or 100.
    pub fn every(mut self, steps: u64) -> Self {
        self.every = Some(steps);
        self
    }

    /// Whether each tensor transition gets a span in those steps too. Default: false.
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

    /// The layer, and the guard that sends the last spans.
    ///
    /// Both do nothing if no collector is named, if `OTEL_SDK_DISABLED` is true, or, after a
    /// warning, if the endpoint, protocol or a certificate can't be used. The layer takes only
    /// Highwater's spans, and hides nothing from other layers.
    ///
    /// This is a `tracing-opentelemetry` layer, and two of those panic on a span that both take. If
    /// your subscriber has one already, filter the target `highwater` out of it, or let it export
    /// Highwater's spans in place of this.
    #[must_use = "the export ends when the guard is dropped"]
    pub fn build<S>(self) -> (impl Layer<S> + Send + Sync, FlushGuard)
    where
        S: Subscriber + for<'span> LookupSpan<'span> + Send + Sync,
    {
        let (started, timeout) = self.start_or_warn();
        let layer = started.as_ref().map(|(queue, _)| {
            let intake = Intake(Arc::clone(queue));
            let provider = SdkTracerProvider::builder().with_span_processor(intake);
            tracing_opentelemetry::layer()
                .with_tracer(provider.build().tracer("highwater"))
                .with_context_activation(false)
                .with_tracked_inactivity(false)
                .with_location(false)
                .with_threads(false)
                .with_target(false)
        });
        let (queue, schedule) = started.unzip();
        // Filtered even when off: beside other filtered layers, a bare `None` seems to want every
        // event, and Highwater's warnings would go nowhere.
        let schedule = schedule.unwrap_or_else(|| Schedule::new(0, 0, LevelFilter::OFF));
        (
            Quiet(layer).with_filter(schedule),
            FlushGuard::new(queue, timeout),
        )
    }

    /// What the layer needs, unless it is off; and the flush timeout.
    fn start_or_warn(&self) -> (Option<(Arc<Queue>, Schedule)>, Duration) {
        let _own = Uncounted::begin();
        let mut env = Environment::new(std::env::vars_os());
        let started = self.url(&mut env).and_then(|url| {
            let refuse = |cause| format!("no traces are exported: {cause}");
            let started = self.start(&url, &mut env);
            started
                .map_err(|cause| env.complaints.push(refuse(cause)))
                .ok()
        });
        let timeout = self.flush_timeout.unwrap_or_else(|| {
            let read = |_| time_limit(&mut env, "OTEL_BSP_EXPORT_TIMEOUT");
            (started.as_ref().and_then(read)).unwrap_or(Duration::from_secs(3))
        });
        if !env.complaints.is_empty() {
            highwater_runtime::warn_process("setting", env.complaints.join("; "));
        }
        (started, timeout)
    }

    /// Where to send, if anywhere.
    fn url(&self, env: &mut Environment) -> Option<String> {
        let exporters = env.text("OTEL_TRACES_EXPORTER");
        let wants_otlp = exporters.as_ref().map(|list| {
            let is_otlp = |name: &str| name.trim().eq_ignore_ascii_case("otlp");
            list.split(',').any(is_otlp)
        });
        if env.is_on("OTEL_SDK_DISABLED", "true", "false") {
            return None;
        }
        if let (Some(list), Some(false)) = (exporters, wants_otlp) {
            if !list.eq_ignore_ascii_case("none") {
                env.complaints.push(format!(
                    "no traces are exported: OTEL_TRACES_EXPORTER is {list:?}: write otlp or none"
                ));
            }
            return None;
        }
        let with_path = |base: &str| format!("{}{TRACES_PATH}", base.trim().trim_end_matches('/'));
        (self.endpoint.as_deref().map(with_path))
            .or_else(|| env.text("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"))
            .or_else(|| Some(with_path(&env.text("OTEL_EXPORTER_OTLP_ENDPOINT")?)))
            .or_else(|| wants_otlp.map(|_| with_path(DEFAULT_ENDPOINT)))
    }

    fn start(&self, url: &str, env: &mut Environment) -> Result<(Arc<Queue>, Schedule), String> {
        let timeout = time_limit(env, &env.otlp("TIMEOUT")).unwrap_or(Duration::from_secs(10));
        let client = Client::new(url, &self.headers, timeout, env)?;

        let mut spans = |name| {
            env.number(name, "a whole number, from 1")
                .map(NonZeroUsize::get)
        };
        let size = self.queue_size.or_else(|| spans("OTEL_BSP_MAX_QUEUE_SIZE"));
        let batch = spans("OTEL_BSP_MAX_EXPORT_BATCH_SIZE");
        let delay: Option<u32> = env.number("OTEL_BSP_SCHEDULE_DELAY", MILLISECONDS);
        let queue = Arc::new(Queue::new(
            size.unwrap_or(32_768),
            batch.unwrap_or(512),
            Duration::from_millis(delay.unwrap_or(1000).into()),
        ));

        let mut steps = |name| env.number(name, "a whole number, from 0");
        let first = self.first_steps.or_else(|| steps("HIGHWATER_TRACE_STEPS"));
        let every = self.every.or_else(|| steps("HIGHWATER_TRACE_EVERY"));
        let level = match self.transitions {
            true => LevelFilter::TRACE,
            false => LevelFilter::DEBUG,
        };
        let schedule = Schedule::new(first.unwrap_or(5), every.unwrap_or(100), level);

        sender::spawn(Arc::clone(&queue), Encoder::new(env), client).map_err(|error| {
            format!("a thread can't start ({error}): raise the limit on threads")
        })?;
        Ok((queue, schedule))
    }
}

fn time_limit(env: &mut Environment, name: &str) -> Option<Duration> {
    let milliseconds = match env.number(name, MILLISECONDS)? {
        // The specification's word for no limit.
        0 => u32::MAX,
        milliseconds => milliseconds,
    };
    Some(Duration::from_millis(milliseconds.into()))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_endpoint_is_used_only_when_otlp_is_asked_for() {
        let url = |builder: Builder, name: &str, value: &str| {
            builder.url(&mut Environment::new([(name.into(), value.into())]))
        };
        assert_eq!(url(Builder::new(), "OTEL_SERVICE_NAME", "a"), None);
        let asked = url(Builder::new(), "OTEL_TRACES_EXPORTER", "console, OTLP");
        assert_eq!(asked.unwrap(), "http://localhost:4318/v1/traces");
        let own = Builder::new().endpoint("http://own/");
        let own = url(own, "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "http://other");
        assert_eq!(own.unwrap(), "http://own/v1/traces");
    }
}
