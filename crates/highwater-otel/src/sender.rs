//! The thread that empties the queue, and retries as the OTLP specification asks.

use crate::client::{Client, Refusal};
use crate::queue::Queue;
use crate::request::Encoder;
use highwater_runtime::enter_background;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTracePartialSuccess;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const MAX_PAUSE: Duration = Duration::from_secs(300);

pub(crate) fn spawn(queue: Arc<Queue>, encoder: Encoder, client: Client) -> io::Result<()> {
    let thread = std::thread::Builder::new().name("highwater-otlp".to_owned());
    let work = move || {
        enter_background();
        while let Some(spans) = queue.take() {
            queue.report_overflow();
            let count = spans.len() as u64;
            if count > 0 {
                let answer = deliver(&queue, &client, &encoder.encode(spans));
                let dropped = judge(&client, count, answer);
                queue.settle(count - dropped, dropped);
            }
        }
    };
    thread.spawn(work).map(drop)
}

fn deliver(
    queue: &Queue,
    client: &Client,
    body: &[u8],
) -> Result<ExportTracePartialSuccess, Refusal> {
    let began = Instant::now();
    let mut backoff = FIRST_BACKOFF;
    loop {
        let is_last_try = queue.is_urgent();
        match client.post(body) {
            Err(refusal) if refusal.is_passing && !is_last_try => {
                // With jitter, so that a job's ranks don't all come back at once.
                let own = backoff.mul_f64(0.5 + fastrand::f64());
                queue.pause(refusal.wait.unwrap_or_default().max(own).min(MAX_PAUSE));
                backoff = (2 * backoff).min(MAX_PAUSE);
                if began.elapsed() >= client.timeout {
                    return Err(refusal);
                }
            }
            answer => return answer,
        }
    }
}

/// How many of `count` spans are lost, with a warning if any are.
fn judge(client: &Client, count: u64, answer: Result<ExportTracePartialSuccess, Refusal>) -> u64 {
    let (dropped, cause) = match answer {
        Err(refusal) => (count, refusal.cause),
        Ok(partial) if partial.rejected_spans == 0 && !partial.error_message.is_empty() => {
            let advice = partial.error_message;
            highwater_runtime::warn_process(
                "otlp_advice",
                format_args!("{client} says {advice:?}"),
            );
            return 0;
        }
        Ok(partial) => (
            u64::try_from(partial.rejected_spans).map_or(0, |spans| spans.min(count)),
            format!("it said {:?}", partial.error_message),
        ),
    };
    if dropped > 0 {
        highwater_runtime::warn_process(
            "otlp_export",
            format_args!("{dropped} spans for {client} were dropped, and more may be: {cause}"),
        );
    }
    dropped
}
