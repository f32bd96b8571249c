use crate::fake::{CAPACITY, Done, GPU, second_subscriber, tracked};
use highwater::chunk::{Chunk, Place, TensorState};
use highwater::{Kind, ModelData, Phase, phase, scope, step};
use std::fmt::{Debug, Write};
use std::sync::{Arc, Mutex};
use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id, Record};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::{Registry, filter::LevelFilter};

/// One line for each span, indented by its depth.
#[derive(Clone, Default)]
struct Tree(Arc<Mutex<Vec<String>>>);

struct Line<'a>(&'a mut String);

impl Visit for Line<'_> {
    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        let (name, value) = (field.name(), format!("{value:?}"));
        match name {
            "run" => assert_eq!(value, "\"test\""),
            "rank" => assert_eq!(value, "0"),
            "device" => assert_eq!(value, "cuda:0"),
            "gpu.uuid" => assert_eq!(value, "\"GPU-fake\""),
            "chunk.id" | "otel.status_description" => {}
            _ => write!(self.0, " {}={value}", name.trim_start_matches("memory.")).unwrap(),
        }
    }

    fn record_u64(&mut self, field: &Field, _: u64) {
        panic!("{field} would be exported as a string");
    }
}

impl Layer<Registry> for Tree {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, Registry>) {
        let (span, mut lines) = (context.span(id).unwrap(), self.0.lock().unwrap());
        let indent = "  ".repeat(span.scope().count() - 1);
        let mut line = format!("{indent}{} {}", span.metadata().level(), span.name());
        attributes.record(&mut Line(&mut line));
        span.extensions_mut().insert(lines.len());
        lines.push(line);
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, context: Context<'_, Registry>) {
        let index = *context
            .span(id)
            .unwrap()
            .extensions()
            .get::<usize>()
            .unwrap();
        values.record(&mut Line(&mut self.0.lock().unwrap()[index]));
    }
}

fn trace(level: LevelFilter) -> (Vec<String>, u64) {
    let (tree, (fake, tracker)) = (Tree::default(), tracked());
    let subscriber = Registry::default().with(tree.clone()).with(level);
    let _second = second_subscriber();
    let _subscribed = tracing::subscriber::set_default(subscriber);
    let _attached = tracker.attach();
    let _outside = tracing::info_span!("epoch").entered();
    let mut weights = ModelData::new(GPU, Kind::Parameters);
    weights.allocate(100, || fake.allocate(100)).unwrap();
    let mut chunk = Chunk::new("weights", 100, Place::Host);
    chunk.add_tensor(100);
    let attn = || {
        chunk.move_to(Place::Device, || Done::Ok(()))?;
        chunk.transition(0, TensorState::Compute).unwrap();
        fake.spike(50).and(fake.allocate(5))
    };
    step(|| phase(Phase::Forward, || scope("blocks.3", || scope("attn", attn)))).unwrap();
    step(|| fake.spike(CAPACITY)).unwrap_err();
    let growth = tracker.status().devices[0]
        .scope("blocks.3.attn", Phase::Forward)
        .unwrap()
        .growth;
    (tree.0.lock().unwrap().clone(), growth)
}

// One test, since subscribers on parallel threads disturb each other's cached interest.
#[test]
fn the_tree_of_a_step() {
    let memory =
        "start_bytes=100 end_bytes=105 peak_bytes=150 model_bytes=100 non_model_peak_bytes=50";
    let chunk = "chunk.group=\"weights\" chunk.bytes=100";
    let expected = format!(
        r#"INFO epoch
INFO step otel.name=step step=0 {memory}
  INFO forward otel.name=forward step=0 {memory}
    DEBUG forward otel.name=forward blocks.3 scope="blocks.3" step=0 {memory}
      DEBUG forward otel.name=forward blocks.3.attn scope="blocks.3.attn" step=0 {memory}
        DEBUG chunk.move {chunk} from="host" to="device"
        TRACE chunk.transition {chunk} from="hold" to="compute"
INFO step otel.name=step step=1 start_bytes=105 end_bytes=105 peak_bytes=105 model_bytes=100 non_model_peak_bytes=5 otel.status_code="ERROR""#
    );
    let (lines, growth) = trace(LevelFilter::TRACE);
    assert_eq!((lines.join("\n"), growth), (expected, 50));

    let (lines, growth) = trace(LevelFilter::INFO);
    assert_eq!(
        (lines.len(), growth),
        (4, 50),
        "the filter changes spans, and no gauge"
    );
}
