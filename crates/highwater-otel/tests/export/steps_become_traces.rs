use crate::receiver::{self, Receiver};
use crate::trainer::{Done, ENDPOINT, PATIENCE, assert_says, steps, train, train_with};
use highwater::chunk::{Chunk, Place, TensorState};
use highwater::probe::{Probe, ProbeError, Reading};
use highwater::{DeviceId, Phase, Tracker, phase, scope, step};
use highwater_otel::Builder;
use std::collections::BTreeSet;
use std::hint::black_box;

#[test]
fn a_step_is_a_tree_with_chunks_under_their_scope_and_errors_on_the_way_up() {
    let receiver = Receiver::start();
    let builder = Builder::new().transitions(true).flush_timeout(PATIENCE);
    let warnings = train_with(builder, &[(ENDPOINT, &receiver.url())], |_, _| {
        let mut chunk = Chunk::new("parameters", 4096, Place::Host);
        let weight = chunk.add_tensor(100);
        let mut attn = || {
            chunk.move_to(Place::Device, || Done::Ok(()))?;
            chunk.transition(weight, TensorState::Compute).unwrap();
            Done::Ok(())
        };
        let _foreign = tracing::info_span!("epoch").entered();
        step(|| {
            phase(Phase::Forward, || {
                scope("block", || scope("attn", &mut attn))
            })?;
            phase(Phase::Backward, || {
                scope("mlp", || Done::Err("it broke".into()))
            })
        })
        .unwrap_err();
    });
    assert_eq!(warnings, [""; 0]);

    let spans = receiver.spans();
    let expected = "\
step
  forward
    forward block
      forward block.attn
        chunk.move
        chunk.transition
  backward
    backward mlp
";
    assert_eq!(
        (receiver::step(&spans, 0).tree(&spans).as_str(), spans.len()),
        (expected, 8)
    );
    let failed = spans.iter().filter(|span| span.error() == Some("it broke"));
    let failed: Vec<_> = failed.map(|span| span.raw.name.as_str()).collect();
    assert_eq!(failed, ["backward mlp", "backward", "step"]);
    let moved = &spans[0].fields;
    assert_eq!(moved.integer("chunk.bytes"), Some(4096));
    assert_eq!(
        (moved.text("from"), moved.text("to")),
        (Some("host"), Some("device"))
    );
    assert_eq!(receiver.log().requests[0].line, "POST /v1/traces HTTP/1.1");
}

#[test]
fn scopes_get_spans_in_the_chosen_steps_and_evaluations_only() {
    let receiver = Receiver::start();
    let variables = [
        (ENDPOINT, &*receiver.url()),
        ("HIGHWATER_TRACE_STEPS", "2"),
        ("HIGHWATER_TRACE_EVERY", "5"),
    ];
    train(&variables, |tracker, _| {
        steps(12);
        for _ in 0..4 {
            phase(Phase::Eval, || scope("a", || scope("b", || Done::Ok(())))).unwrap();
        }
        scope("setup", || Done::Ok(())).unwrap();
        assert!(
            tracker.status().devices[0]
                .scope("attn", Phase::Forward)
                .is_some()
        );
    });

    let spans = receiver.spans();
    let named = |name: &'static str| spans.iter().filter(move |span| span.raw.name == name);
    let chosen: Vec<_> = named("forward attn")
        .flat_map(|s| s.fields.integer("step"))
        .collect();
    assert_eq!(chosen, [0, 1, 5, 10]);
    let counts = ["step", "forward", "eval", "eval a.b", "other setup"].map(|n| named(n).count());
    assert_eq!(counts, [12, 12, 4, 2, 0]);
    let traces: BTreeSet<_> = spans.iter().map(|span| &span.raw.trace_id).collect();
    assert_eq!(traces.len(), 12 + 4);
}

#[test]
fn ranks_on_threads_are_resources_with_gpus_found_after_the_layer_was_built() {
    struct Gpu(u32);
    impl Probe for Gpu {
        fn name(&self) -> &str {
            "fake"
        }
        fn read(&mut self) -> Result<Reading, ProbeError> {
            Ok(Reading::new(1 << 40))
        }
        fn uuid(&self) -> Option<String> {
            Some(format!("GPU-{}", self.0))
        }
    }
    let receiver = Receiver::start();
    train(&[(ENDPOINT, &receiver.url())], |_, _| {
        let rank = |rank| {
            let builder = Tracker::builder().run_name("two\n\"ranks\"").rank(rank);
            let tracker = builder
                .probe(DeviceId::Cuda(rank), Gpu(rank))
                .publish(false)
                .build();
            let _attached = tracker.attach();
            steps(3);
        };
        let threads = [0, 1].map(|number| std::thread::spawn(move || rank(number)));
        threads
            .into_iter()
            .for_each(|thread| thread.join().unwrap());
    });

    let spans = receiver.spans();
    assert_eq!(spans.len(), 18);
    for span in spans {
        let (rank, resource) = (span.fields.integer("rank").unwrap(), span.resource);
        assert_eq!(resource.integer("rank"), Some(rank));
        assert_eq!(resource.text("run"), Some("two\n\"ranks\""));
        assert_eq!(resource.text("gpu.uuid").unwrap(), format!("GPU-{rank}"));
        assert_eq!(span.fields.integer("memory.peak_bytes"), Some(1 << 40));
    }
}

#[test]
fn the_export_adds_no_byte_to_the_hosts_figures() {
    let receiver = Receiver::start();
    train(&[(ENDPOINT, &receiver.url())], |tracker, guard| {
        let round = || {
            let attn = || {
                black_box(vec![0_u8; 5000]);
                Done::Ok(())
            };
            step(|| scope("block", || scope("attn", attn))).unwrap();
            assert!(guard.flush());
            let device = &tracker.status().devices[0];
            let block = device.scope("block", Phase::Other).unwrap();
            (
                block.growth,
                block.retained,
                device.last_step.as_ref().unwrap().end,
            )
        };
        round();
        let warm = round();
        assert_eq!((warm.0, warm.1), (5000, 0));
        (0..20).for_each(|_| assert_eq!(round(), warm));
    });
}

#[test]
fn chunk_spans_add_no_byte_to_the_hosts_figures() {
    let receiver = Receiver::start();
    let builder = Builder::new().transitions(true).flush_timeout(PATIENCE);
    train_with(builder, &[(ENDPOINT, &receiver.url())], |tracker, _| {
        let mut chunk = Chunk::new("parameters", 4096, Place::Host);
        let weight = chunk.add_tensor(100);
        let mut attn = || {
            chunk.move_to(Place::Device, || Done::Ok(()))?;
            chunk.transition(weight, TensorState::Compute).unwrap();
            chunk.transition(weight, TensorState::Hold).unwrap();
            chunk.move_to(Place::Host, || Done::Ok(()))
        };
        (0..3).for_each(|_| step(|| scope("attn", &mut attn)).unwrap());
        let status = tracker.status();
        let row = status.devices[0].scope("attn", Phase::Other).unwrap();
        assert_eq!((row.growth, row.retained), (0, 0));
    });
    assert_eq!(receiver.spans().len(), 3 * 6);
}

#[test]
fn a_steps_tags_are_one_field_of_its_span() {
    let receiver = Receiver::start();
    train(&[(ENDPOINT, &receiver.url())], |_, _| {
        let _step = highwater::enter_step();
        highwater::tag("batch", 8);
        highwater::tag("length", 512);
    });
    let spans = receiver.spans();
    let tags = receiver::step(&spans, 0).fields.text("tags");
    assert_eq!(tags, Some("batch=8 length=512"));
}

#[test]
fn others_spans_are_exported_once_as_the_scopes_that_measure_them() {
    let receiver = Receiver::start();
    train(&[(ENDPOINT, &receiver.url())], |_, _| {
        let _step = highwater::enter_step();
        for _ in 0..2 {
            let _layer = tracing::trace_span!(target: "a_model", "layer").entered();
            let _attn = tracing::trace_span!(target: "a_model", "attn").entered();
        }
    });
    let spans = receiver.spans();
    let expected = "\
step
  other layer
    other layer.attn
  other layer_1
    other layer_1.attn
";
    assert_eq!(receiver::step(&spans, 0).tree(&spans), expected);
}

#[test]
fn warnings_still_reach_standard_error() {
    let receiver = Receiver::start();
    let warnings = train(&[(ENDPOINT, &receiver.url())], |_, _| {
        let _step = highwater::enter_step();
        highwater::warn("loader", "a batch was empty");
    });
    assert_says(&warnings, &["highwater: warning: a batch was empty"]);
}
