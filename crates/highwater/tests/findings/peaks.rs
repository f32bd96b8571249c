use super::simulation::{KIB, MIB, Reports, Run};
use highwater::adapter::{Estimate, Framework, add_estimates, scope_inside};
use highwater::status::FindingKind::*;
use highwater::status::{Kind, Phase};

#[test]
fn a_healthy_trainer_has_no_finding() {
    for mut run in [Run::new(), Run::without_events()] {
        run.healthy_steps(40);
        assert_eq!(run.verdict(), (vec![], vec![]));
    }
}

#[test]
fn a_tiny_trainer_has_no_finding_whatever_its_shares() {
    let mut run = Run::empty(Reports::Totals);
    run.allocate(100 * KIB);
    for _ in 0..20 {
        run.step(|run| {
            let graph = run.forward(20 * KIB);
            run.free(graph);
        });
    }
    assert_eq!(run.verdict().0, []);
}

#[test]
fn a_graph_that_is_alive_in_the_optimizer_is_kept_and_its_outputs_are_not() {
    let train = |kept: usize| {
        let mut run = Run::new();
        for _ in 0..3 {
            run.step(|run| {
                let mut graph = run.forward(MIB);
                let freed = graph.split_off(kept);
                let gradients = run.backward(freed);
                run.optimize(gradients, 10);
                run.free(graph);
            });
        }
        run
    };
    let (faulty, cured) = (train(24), train(0));
    let finding = faulty.finding(GraphKept).unwrap();
    let saved = faulty.peak() - cured.peak();
    assert_eq!((finding.bytes, finding.saving), (24 * MIB, Some(saved)));
    assert_eq!(
        (cured.finding(GraphKept), train(6).finding(GraphKept)),
        (None, None)
    );
}

#[test]
fn the_workspaces_of_a_first_step_are_no_graph_and_no_gradients() {
    let mut run = Run::new();
    run.framework = Framework::PyTorch;
    for step in 0..3 {
        run.step(|run| {
            for phase in [Phase::Forward, Phase::Backward]
                .into_iter()
                .filter(|_| step == 0)
            {
                run.phase(phase, |run| run.allocate(32 * MIB));
            }
            run.train(KIB);
        });
        assert_eq!(
            (run.finding(GraphKept), run.finding(UnusedGradients)),
            (None, None)
        );
    }
}

#[test]
fn an_early_evaluations_workspace_and_the_first_steps_tuning_are_no_faults() {
    for (framework, are_found) in [(Framework::PyTorch, false), (Framework::Candle, true)] {
        let mut run = Run::new();
        run.framework = framework;
        run.phase(Phase::Eval, |run| run.allocate(32 * MIB));
        run.step(|run| {
            let scratch = run.allocate(100 * MIB);
            run.train(MIB);
            run.free([scratch]);
        });
        run.healthy_steps(20);
        let found = [UntrackedWeights, OutlierStep].map(|kind| run.finding(kind).is_some());
        assert_eq!(found, [are_found; 2], "{framework:?}");
    }
}

#[test]
fn batches_that_pile_up_in_evaluation_are_kept_and_one_large_batch_is_not() {
    let evaluate = |batches: u64, bytes: u64| {
        let mut run = Run::new();
        run.healthy_steps(2);
        run.phase(Phase::Eval, |run| {
            let graphs: Vec<_> = (0..batches).flat_map(|_| run.layers(bytes)).collect();
            run.free(graphs);
        });
        run.healthy_steps(1);
        run
    };
    let (faulty, cured) = (evaluate(8, MIB), evaluate(1, MIB));
    let finding = faulty.finding(GraphKept).unwrap();
    let saved = faulty.peak() - cured.peak();
    assert_eq!(
        (finding.phase, finding.saving),
        (Some(Phase::Eval), Some(saved))
    );
    assert_eq!(evaluate(1, 8 * MIB).finding(GraphKept), None);
    assert_eq!(evaluate(100, KIB).finding(GraphKept), None);
}

#[test]
fn activations_name_alike_layers_together() {
    for mut run in [Run::new(), Run::without_events()] {
        run.step(|run| run.train(4 * MIB));
        let finding = run.finding(Activations).unwrap();
        assert_eq!(
            (finding.bytes, finding.scope.as_deref()),
            (96 * MIB, Some("blocks.*.attn"))
        );
        let layers = "blocks.*.attn (8 × 8.00 MiB), blocks.*.mlp (8 × 4.00 MiB).";
        assert!(finding.text.ends_with(layers), "{finding:?}");
    }
}

#[test]
fn a_layer_that_is_unlike_its_siblings_is_named_alone() {
    for mut run in [Run::new(), Run::without_events()] {
        run.step(|run| {
            run.phase(Phase::Forward, |run| {
                for layer in 0..8 {
                    let bytes = if layer == 5 { 96 * MIB } else { 2 * MIB };
                    run.scope(&format!("blocks.{layer}"), |run| run.allocate(bytes));
                }
            })
        });
        let finding = run.finding(Activations).unwrap();
        assert_eq!(finding.scope.as_deref(), Some("blocks.5"));
        let layers = "blocks.5 (96.0 MiB), blocks.* (7 × 2.00 MiB).";
        assert!(finding.text.ends_with(layers), "{finding:?}");
    }
}

#[test]
fn a_layer_whose_output_is_gone_at_the_peak_keeps_nothing() {
    let mut run = Run::new();
    let forward = |run: &mut Run| {
        for layer in 0..20 {
            let output = run.scope(&format!("wide.{layer}"), |run| run.allocate(8 * MIB));
            run.free([output]);
        }
        let kept = run.scope("keeper", |run| run.allocate_many(8, 8 * MIB));
        // The findings of a step that is still running count its blocks too.
        let running = run.finding(Activations).unwrap();
        run.free(kept);
        running
    };
    let running = run.step(|run| run.phase(Phase::Forward, forward));
    for finding in [running, run.finding(Activations).unwrap()] {
        assert!(
            finding.text.ends_with("kept by keeper (64.0 MiB)."),
            "{finding:?}"
        );
    }
}

#[test]
fn layers_that_an_adapter_estimates_share_the_blocks_in_no_scope() {
    let mut run = Run::new();
    run.step(|run| {
        run.phase(Phase::Forward, |run| {
            run.allocate_many(10, 8 * MIB);
            let layers = (0..4).map(|n| scope_inside(None, &format!("layer.{n}")).unwrap());
            let estimates: Vec<_> = layers
                .map(|it| Estimate::new(it, 16 * MIB, 16 * MIB))
                .collect();
            add_estimates(run.device, None, &estimates);
        })
    });
    let text = run.finding(Activations).unwrap().text;
    let layers = "layer.* (4 × 16.0 MiB), code outside the layers (16.0 MiB).";
    assert!(text.ends_with(layers), "{text}");
}

#[test]
fn micro_batches_count_once_toward_a_layer() {
    let mut run = Run::new();
    run.step(|run| (0..4).for_each(|_| run.train(4 * MIB)));
    assert!(
        run.finding(Activations)
            .unwrap()
            .text
            .contains("attn (8 × 8.00 MiB)")
    );
}

#[test]
fn the_optimizers_temporaries_make_a_peak_and_its_new_state_does_not() {
    let mut run = Run::new();
    run.step(|run| {
        let gradients = run.backward(Vec::new());
        run.optimize(gradients, 40);
    });
    assert_eq!(run.finding(OptimizerTemporaries).unwrap().bytes, 40 * MIB);

    let mut run = Run::new();
    run.step(|run| run.phase(Phase::Optimizer, |run| run.allocate_many(40, MIB)));
    assert_eq!(run.finding(OptimizerTemporaries), None);
}

#[test]
fn what_backward_leaves_is_unused_only_where_real_gradients_are_counted() {
    for is_counted in [true, false] {
        let mut run = Run::new();
        run.step(|run| {
            let left = run.phase(Phase::Backward, |run| run.allocate_many(9, MIB));
            let gradients = is_counted.then(|| run.backward(Vec::new()));
            run.phase(Phase::Optimizer, |_| ());
            gradients
                .into_iter()
                .for_each(|gradients| run.optimize(gradients, 0));
            run.free(left);
        });
        let bytes = run.finding(UnusedGradients).map(|finding| finding.bytes);
        assert_eq!(bytes, is_counted.then_some(9 * MIB));
    }
}

#[test]
fn a_large_block_has_its_line_and_shape_and_a_large_weight_is_none() {
    let mut run = Run::new();
    run.healthy_steps(5);
    assert_eq!(run.finding(LargeBlock), None);
    run.step(|run| {
        let logits = run.phase(Phase::Forward, |run| run.allocate_at(8 * MIB, "loss.rs:7"));
        run.train(MIB);
        run.free([logits]);
    });
    let finding = run.finding(LargeBlock).unwrap();
    let start = "One block of 8.00 MiB (u8 [8388608]) is allocated in the forward pass, outside any scope, at loss.rs:7.";
    assert!(finding.text.starts_with(start), "{finding:?}");
}

#[test]
fn one_long_batch_is_an_outlier_for_the_rest_of_the_run() {
    let mut run = Run::new();
    run.healthy_steps(3);
    let usual = run.peak();
    run.step(|run| {
        highwater::tag("tokens", "4096");
        run.train(4 * MIB);
    });
    run.healthy_steps(400);
    let finding = run.finding(OutlierStep).unwrap();
    assert!(
        finding.text.starts_with("Step 3 (tokens=4096) peaked"),
        "{finding:?}"
    );
    assert_eq!(finding.saving, Some(run.peak() - usual));
}

#[test]
fn varying_lengths_two_kinds_of_step_and_a_leak_make_no_outlier() {
    let (mut varying, mut alternating, mut leaking) = (Run::new(), Run::new(), Run::new());
    let mut random = fastrand::Rng::with_seed(3);
    for step in 0..300 {
        varying.step(|run| run.train(random.u64(4..=64).pow(2) * KIB));
        alternating.step(|run| run.train(if step % 4 == 0 { 4 * MIB } else { MIB }));
        leaking.step(|run| {
            run.allocate(8 * MIB);
            run.train(MIB);
        });
        for run in [&mut varying, &mut alternating, &mut leaking]
            .into_iter()
            .filter(|_| step % 20 == 19)
        {
            assert_eq!(run.finding(OutlierStep), None, "at step {step}");
        }
    }
}

#[test]
fn setup_that_stays_is_untracked_unless_it_is_counted_or_freed() {
    let mut runs = [Run::new(), Run::new(), Run::new()];
    let [_, weights, staging] = runs
        .each_mut()
        .map(|run| run.allocate_at(60 * MIB, "load.rs:3"));
    assert_eq!(runs[0].verdict().0, []);
    runs[1].count(&[weights], Kind::Parameters);
    runs[2].healthy_steps(1);
    runs[2].free([staging]);
    let [untracked, counted, freed] = runs.map(|mut run| {
        run.healthy_steps(2);
        run.finding(UntrackedWeights)
    });
    let untracked = untracked.unwrap();
    assert_eq!(
        (untracked.bytes, untracked.source.as_deref()),
        (60 * MIB, Some("load.rs:3"))
    );
    assert_eq!((counted, freed), (None, None));
}

#[test]
fn a_weight_is_named_until_it_has_had_a_gradient() {
    let mut run = Run::new();
    for (name, has_gradient) in [("head", true), ("embedding", false), ("expert", false)] {
        run.note_gradient(name, has_gradient);
    }
    run.healthy_steps(1);
    assert_eq!(run.finding(NoGradient), None);
    run.note_gradient("expert", true);
    run.note_gradient("expert", false);
    run.healthy_steps(2);
    let text = run.finding(NoGradient).unwrap().text;
    assert!(
        text.contains("1 of the optimizer's 3 weights") && text.ends_with("embedding."),
        "{text}"
    );
    run.note_gradient("embedding", true);
    assert_eq!(run.finding(NoGradient), None);
}
