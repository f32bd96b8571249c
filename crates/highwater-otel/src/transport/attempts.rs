//! What has happened so far in the export that is under way.
//!
//! `opentelemetry-otlp` tells its caller nothing until its last retry has ended. Even then, it
//! reports every failed HTTP connection as "network error", and a partial success as a success.

use crate::diagnosis::Failure;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTracePartialSuccess;
use tokio::sync::watch;

/// The result of a request. A collector that accepts a request can still reject some of its spans.
pub(crate) type Outcome = Result<ExportTracePartialSuccess, Failure>;

#[derive(Clone, Debug, Default)]
pub(super) struct Attempts(watch::Sender<State>);

#[derive(Debug, Default)]
struct State {
    #[cfg(feature = "grpc")]
    has_called: bool,
    /// Whether a request is waiting for its answer.
    is_open: bool,
    last: Option<Outcome>,
}

impl Attempts {
    pub fn http_request_began(&self) {
        self.0.send_modify(|state| state.is_open = true);
    }

    pub fn http_request_ended(&self, outcome: Outcome) {
        self.0.send_modify(|state| {
            state.is_open = false;
            state.last = Some(outcome);
        });
    }

    /// tonic shows only the start of a call, so the first call counts as open until a second one
    /// starts. Retries never count as open.
    #[cfg(feature = "grpc")]
    pub fn grpc_call_began(&self) {
        self.0.send_modify(|state| {
            state.is_open = !state.has_called;
            state.has_called = true;
        });
    }

    pub async fn until_no_request_is_open(&self) {
        let mut changes = self.0.subscribe();
        // This can't fail, because `self` holds the sender.
        let _ = changes.wait_for(|state| !state.is_open).await;
    }

    /// Forgets the export that has ended, and returns the outcome of its last HTTP request.
    pub fn finish(&self) -> Option<Outcome> {
        self.0.send_replace(State::default()).last
    }
}
