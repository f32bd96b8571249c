#![cfg(feature = "layer")]

use crate::fake::{Done, Fake, main_device, problems, tracked};
use highwater::{Tracker, scope_layer, step};
use tracing::{Level, Span, trace_span};
use tracing_subscriber::filter::{LevelFilter, filter_fn};
use tracing_subscriber::layer::Filter;
use tracing_subscriber::{Registry, prelude::*};

fn measured(
    filter: impl Filter<Registry> + Send + Sync + 'static,
    job: impl FnOnce(&Fake, &Tracker),
) {
    let (fake, tracker) = tracked();
    let _attached = tracker.attach();
    let subscriber = tracing_subscriber::registry().with(scope_layer(filter));
    let _second = crate::fake::second_subscriber();
    tracing::subscriber::with_default(subscriber, || job(&fake, &tracker));
    assert_eq!(problems(&tracker), []);
}

fn growth(tracker: &Tracker) -> Vec<String> {
    let rows = main_device(tracker).scopes.into_iter();
    let mut rows: Vec<_> = rows.map(|r| format!("{}={}", r.scope, r.growth)).collect();
    rows.sort();
    rows
}

#[test]
fn lasting_spans_keep_their_numbers_when_one_is_skipped_or_repeated() {
    measured(LevelFilter::TRACE, |fake, tracker| {
        let layers = [(); 3].map(|()| (trace_span!("layer"), trace_span!("attn")));
        let model = trace_span!("model");
        let run = |order: &[usize]| {
            let layer = |&index: &usize| {
                let (layer, attn) = &layers[index];
                layer.in_scope(|| attn.in_scope(|| fake.spike(10 + index as u64)))
            };
            step(|| model.in_scope(|| order.iter().try_for_each(layer))).unwrap();
            growth(tracker)
        };
        let all = [
            "model.layer.attn=10",
            "model.layer=10",
            "model.layer_1.attn=11",
            "model.layer_1=11",
            "model.layer_2.attn=12",
            "model.layer_2=12",
            "model=12",
        ];
        assert_eq!(run(&[0, 1, 2]), all);
        assert_eq!(run(&[2, 1, 0, 1]), all);
        assert_eq!(run(&[2]), all[4..]);
    });
}

#[test]
fn fresh_spans_are_numbered_anew_in_each_visit_of_their_parent() {
    measured(LevelFilter::TRACE, |fake, tracker| {
        let layer = |bytes| trace_span!("layer").in_scope(|| fake.spike(bytes));
        for _ in 0..3 {
            step(|| (1..=2).try_for_each(layer)).unwrap();
            assert_eq!(growth(tracker), ["layer=1", "layer_1=2"]);
        }
    });
}

#[test]
fn calls_outside_all_regions_share_one_name() {
    measured(LevelFilter::TRACE, |fake, tracker| {
        for _ in 0..3 {
            trace_span!("request").in_scope(|| fake.spike(5)).unwrap();
        }
        assert_eq!(growth(tracker), ["request=5"]);
    });
}

#[test]
fn a_long_loop_makes_a_bounded_number_of_names() {
    measured(LevelFilter::TRACE, |fake, tracker| {
        step(|| (0..1000).try_for_each(|n| trace_span!("batch").in_scope(|| fake.spike(n))))
            .unwrap();
        let device = main_device(tracker);
        assert_eq!(device.scopes.len() as u64 + device.scopes_omitted, 257);
        assert!(growth(tracker).contains(&"batch_rest=999".to_owned()));
    });
}

#[test]
fn only_chosen_spans_count_and_they_nest_with_scopes() {
    let filter = filter_fn(|meta| meta.name() != "linear");
    measured(filter, |fake, tracker| {
        let spans: [Span; 2] = [tracing::span!(Level::INFO, "mlp"), trace_span!("linear")];
        let inner = || {
            spans[0].in_scope(|| spans[1].in_scope(|| highwater::scope("act", || fake.spike(9))))
        };
        let done: Done = step(|| highwater::scope("block", inner));
        done.unwrap();
        assert_eq!(
            growth(tracker),
            ["block.mlp.act=9", "block.mlp=9", "block=9"]
        );
    });
}
