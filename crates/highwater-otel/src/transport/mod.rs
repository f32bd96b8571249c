//! Sending spans with `opentelemetry-otlp`, which encodes, compresses, sends and retries.

mod attempts;
#[cfg(feature = "grpc")]
mod grpc;
mod http;

pub(crate) use attempts::Outcome;

use crate::collector::Collector;
use crate::diagnosis::Failure;
use crate::queue::Queue;
use attempts::Attempts;
use opentelemetry_otlp::{ExporterBuildError, RetryPolicy, SpanExporter};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkError;
use opentelemetry_sdk::trace::{SpanData, SpanExporter as _};
use std::time::Duration;

/// No retry begins later than this after a batch's first request. The library's default is the
/// timeout of one request, so it would drop a batch whenever `Retry-After` is as long as that.
const RETRY_DEADLINE: Duration = Duration::from_secs(300);
/// The library shortens a longer `Retry-After` to this.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(30);

pub(crate) struct Transport {
    /// Is used while the job runs. Its pauses add up to about 8 seconds, which is enough for a
    /// collector to restart.
    for_training: SpanExporter,
    /// Is used while a thread waits for a flush. It retries once, and pauses only if the collector
    /// asks for a pause that fits in the flush timeout.
    for_flush: SpanExporter,
    attempts: Attempts,
}

impl Transport {
    /// Must be called inside a tokio runtime. It opens no connection yet.
    pub fn new(collector: &Collector, flush_timeout: Duration) -> Result<Self, ExporterBuildError> {
        let for_training = RetryPolicy::recommended()
            .with_max_retries(5)
            .with_initial_delay(Duration::from_millis(250))
            .with_max_delay(Duration::from_secs(5))
            // The jitter keeps the ranks of a job from all retrying at once.
            .with_max_jitter(Duration::from_millis(250));
        let for_flush = RetryPolicy::disabled().with_max_retries(1);
        let retries = [
            (for_training, RETRY_DEADLINE),
            (for_flush, flush_timeout.min(LONGEST_RETRY_AFTER)),
        ];
        let attempts = Attempts::default();
        let [for_training, for_flush] = match collector.endpoint.protocol {
            #[cfg(feature = "grpc")]
            crate::collector::endpoint::Protocol::Grpc => {
                grpc::exporters(collector, &attempts, retries)
            }
            _ => http::exporters(collector, &attempts, retries),
        };
        Ok(Self {
            for_training: for_training?,
            for_flush: for_flush?,
            attempts,
        })
    }

    /// Sends spans that share a resource. `queue` tells when a thread waits for a flush.
    pub async fn send(
        &mut self,
        resource: &Resource,
        spans: Vec<SpanData>,
        queue: &Queue,
    ) -> Outcome {
        self.for_training.set_resource(resource);
        self.for_flush.set_resource(resource);
        // A flush cuts a pause short. It lets a request finish, or its spans could arrive twice.
        let must_hurry = async {
            queue.until_flushing().await;
            self.attempts.until_no_request_is_open().await;
        };
        let result = match queue.is_flushing() {
            true => self.for_flush.export(spans).await,
            false => tokio::select! {
                biased;
                result = self.for_training.export(spans.clone()) => result,
                () = must_hurry => self.for_flush.export(spans).await,
            },
        };
        self.attempts.finish().unwrap_or(match result {
            Ok(()) => Ok(Default::default()),
            Err(OTelSdkError::InternalFailure(text)) => Err(Failure::Error(text)),
            Err(other) => Err(Failure::from_error(&other)),
        })
    }
}
