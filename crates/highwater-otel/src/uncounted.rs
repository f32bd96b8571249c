//! Keeping spans' memory out of the host's figures, where a queue that fills would look like a leak.

use highwater_runtime::Uncounted;
use tracing::Subscriber;
use tracing::span::{Attributes, Id, Record};
use tracing_subscriber::layer::{Context, Layer};

/// Passes a span's making, fields and end to a layer, unseen by the counting allocator. Highwater's
/// spans are entered once, for their whole life, so entries and exits would add nothing.
pub(crate) struct Quiet<L>(pub L);

impl<S: Subscriber, L: Layer<S>> Layer<S> for Quiet<L> {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let _own = Uncounted::begin();
        self.0.on_new_span(attributes, id, context);
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, context: Context<'_, S>) {
        let _own = Uncounted::begin();
        self.0.on_record(id, values, context);
    }

    fn on_close(&self, id: Id, context: Context<'_, S>) {
        let _own = Uncounted::begin();
        self.0.on_close(id, context);
    }
}
