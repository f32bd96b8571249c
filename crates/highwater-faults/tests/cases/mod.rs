//! The checks that hold on the CPU and on a GPU alike. The crate's `IS_GPU` says which it is.

mod bug;
mod reported;
pub mod run;

use highwater::Phase;
use highwater::status::FindingKind::*;
pub use reported::reported_bugs_are_explained;
use run::{MIB, Run, assert_saving, pair};

pub fn losses_in_a_list_or_a_total_leak_the_forward_pass() {
    for (case, store) in [
        ("kept-losses", "losses.push"),
        ("running-total", "total = "),
    ] {
        let (leak, faulty, cured) = pair(case, 16, Leak);
        faulty.assert_holder(&leak, store);
        assert_saving(&leak, &faulty, &cured);
        assert_eq!(leak.phase, Some(Phase::Forward));
        assert!(leak.scope.as_ref().unwrap().starts_with("blocks."));
        faulty.assert_source(&leak, "up.forward(&x)");
        faulty.assert_rate(&leak);
        assert!(leak.cure.contains("`detach()`"));
    }
}

pub fn a_moving_average_leaks_between_steps() {
    let (leak, faulty, _) = pair("moving-average", 16, Leak);
    assert_eq!((leak.phase, &leak.scope), (Some(Phase::Other), &None));
    faulty.assert_source(&leak, "* 0.99");
    faulty.assert_holder(&leak, "*average = ");
    faulty.assert_rate(&leak);
}

pub fn a_hidden_state_is_named_and_not_the_lists_that_grow_beside_it() {
    let (leak, faulty, _) = pair("hidden-state", 17, Leak);
    faulty.assert_holder(&leak, ".tanh()");
    assert!(leak.cure.contains("as a state"), "{leak:?}");
}

pub fn a_growing_cache_leaks_until_it_has_a_name() {
    let (leak, faulty, cured) = pair("growing-cache", 16, Leak);
    assert_eq!(leak.scope.as_deref(), Some("cache"));
    faulty.assert_source(&leak, "Tensor::cat");
    faulty.assert_rate(&leak);
    let named = &cured.device().worst.as_ref().unwrap().named;
    assert_eq!(named[0].name, "feature cache");
    // By then the cache is larger than the activations, and it outlives the optimizer's step.
    assert_eq!(
        Run::new("growing-cache", 64, false).finding(GraphKept),
        None
    );
}

pub fn three_rare_jumps_are_a_leak() {
    let [faulty, cured] = [false, true].map(|is_cured| Run::new("rare-jumps", 300, is_cured));
    let [leak] = &faulty.device().findings[..] else {
        panic!("the leak isn't the only finding");
    };
    // On a GPU, the 16 bytes of the batch that is alive count too.
    assert_eq!((leak.kind, leak.bytes >> 10), (Leak, 24 << 10));
    assert!(leak.text.contains("8.00 MiB every"), "{leak:?}");
    faulty.assert_source(leak, "samples.push");
    assert_eq!(cured.finding(Leak), None);
}

pub fn four_kib_a_step_are_found_among_batches_of_varying_length() {
    let (leak, faulty, _) = pair("small-leak", 20, Leak);
    assert!((4096..4300).contains(&leak.bytes_per_step.unwrap()));
    faulty.assert_source(&leak, "histograms.push");
}

pub fn graphs_leak_though_an_epoch_or_a_buffer_bounds_them() {
    for (case, store) in [("epoch-total", "total + "), ("recent-losses", "push_front")] {
        let (leak, faulty, cured) = pair(case, 18, Leak);
        faulty.assert_holder(&leak, store);
        assert!(leak.text.starts_with("The graphs of up to 5 earlier steps"));
        faulty.assert_source(&leak, "up.forward(&x)");
        let real = faulty.peak() - cured.peak();
        assert!(leak.bytes.abs_diff(real) * 4 <= real, "{leak:?}, {real}");
    }
}

pub fn a_leak_is_found_under_a_sawtooth() {
    let (leak, faulty, _) = pair("leak-under-sawtooth", 100, Leak);
    assert!((28 << 10..36 << 10).contains(&leak.bytes_per_step.unwrap()));
    faulty.assert_source(&leak, "pool.push");
    faulty.assert_holder(&leak, "pool.push");
    assert!(!leak.cure.contains("detach"), "{leak:?}");
}

pub fn tiny_items_leak_though_the_host_lists_none() {
    let (leak, faulty, _) = pair("tiny-items", 40, Leak);
    faulty.assert_holder(&leak, "items.push");
    faulty.assert_rate(&leak);
}

pub fn old_models_leak_though_they_are_model_data() {
    let (leak, faulty, _) = pair("old-models", 24, Leak);
    // Five old models, each with two tensors of AdamW's for a weight.
    let weights = 4 * (2 * 64 * 32 + 8 * 32 * 128);
    assert_eq!(leak.bytes, 5 * 3 * weights);
    assert!(leak.bytes < faulty.peak() && leak.text.contains("every 4 steps"));
}

pub fn batches_that_get_longer_are_healthy() {
    assert_eq!(Run::new("longer-batches", 24, false).finding(Leak), None);
}

pub fn varying_batches_and_a_full_replay_buffer_are_healthy() {
    let varying = Run::new("varying-batches", 40, false);
    assert_eq!(
        (varying.finding(Leak), varying.finding(OutlierStep)),
        (None, None)
    );
    let replay = Run::new("replay-buffer", 40, false);
    assert_eq!(replay.device().findings, []);
    assert!(replay.device().notes[0].contains("levelled off"));
}

pub fn an_evaluation_that_sums_its_losses_keeps_their_graphs() {
    let (kept, faulty, cured) = pair("evaluation-sum", 4, GraphKept);
    assert_eq!(kept.phase, Some(Phase::Eval));
    faulty.assert_holder(&kept, "sum = (sum");
    assert_saving(&kept, &faulty, &cured);
}

pub fn one_long_batch_is_an_outlier_with_its_tags() {
    let (outlier, faulty, cured) = pair("long-batch", 12, OutlierStep);
    assert!(outlier.text.starts_with("Step 7 (tokens=1536)"));
    assert_saving(&outlier, &faulty, &cured);
    let activations = faulty.finding(Activations).unwrap();
    assert_eq!(activations.scope.as_deref(), Some("blocks.*.up"));
}

pub fn a_loss_that_is_alive_in_the_optimizer_keeps_its_graph() {
    let (kept, faulty, cured) = pair("loss-in-optimizer", 3, GraphKept);
    assert_eq!(kept.phase, Some(Phase::Forward));
    assert_saving(&kept, &faulty, &cured);
    assert!(
        kept.cure.contains("in place of `hw::backward(&loss)`"),
        "{kept:?}"
    );
    let faulty = Run::new("backward-step", 3, false);
    let kept = faulty.finding(GraphKept).unwrap();
    assert!(
        kept.cure.contains("in place of `backward_step`"),
        "{kept:?}"
    );
    assert_saving(kept, &faulty, &cured);
    faulty.assert_source(kept, "backward_step");
    let temporaries = cured.finding(OptimizerTemporaries).unwrap();
    cured.assert_source(temporaries, "optimizer.step");
}

pub fn upcast_logits_are_a_large_block_outside_any_scope() {
    let (block, faulty, _) = pair("upcast-logits", 2, LargeBlock);
    assert_eq!(
        (block.bytes, block.phase, &block.scope),
        (8 * MIB, Some(Phase::Forward), &None)
    );
    assert!(block.text.contains("f64 [256, 4096]"));
    faulty.assert_source(&block, "to_dtype");
}

pub fn a_cut_graph_leaves_weights_without_a_gradient() {
    let (cut, ..) = pair("cut-graph", 3, NoGradient);
    assert!(
        cut.text.contains("9 of the optimizer's 10 weights") && cut.text.contains("blocks.0.up")
    );
    assert_eq!(cut.bytes, 4 * (64 * 32 + 8 * 32 * 128));
}

pub fn a_frozen_base_is_untracked() {
    let (base, faulty, _) = pair("untracked-base", 2, UntrackedWeights);
    assert_eq!(base.bytes / MIB, 4);
    faulty.assert_source(&base, "Tensor::randn");
}

pub fn a_lora_keeps_the_gradients_of_its_base() {
    let (unused, faulty, cured) = pair("lora-gradients", 2, UnusedGradients);
    assert_eq!(unused.phase, Some(Phase::Backward));
    // No gradient reaches the first layer's base, whose input isn't trained.
    assert!(unused.bytes >= 15 * MIB / 4);
    assert!(cured.peak() + unused.bytes / 2 < faulty.peak());
}

pub fn a_job_that_runs_out_in_its_first_step_prints_why() {
    let run = Run::new("too-large", 1, false);
    let block = run.finding(LargeBlock).unwrap();
    assert_eq!(
        (block.bytes, block.scope.as_deref()),
        (1 << 48, Some("mask"))
    );
    run.assert_source(block, "(side, side)");
    assert_eq!(
        run.finding(Activations).unwrap().scope.as_deref(),
        Some("blocks.*.up")
    );
    assert_eq!((run.finding(Neighbour), run.finding(Cache)), (None, None));
    for part in ["256 TiB", "mask", "blocks.*.up", &block.cure] {
        assert!(run.stderr.contains(part), "{part}");
    }
    assert_eq!(Run::new("too-large", 1, true).stderr, "");
}

/// Makes a test of each check, with these attributes.
macro_rules! tests {
    ($(#[$attribute:meta])?) => {
        $crate::cases::tests!([$(#[$attribute])?]
            losses_in_a_list_or_a_total_leak_the_forward_pass
            a_moving_average_leaks_between_steps
            a_hidden_state_is_named_and_not_the_lists_that_grow_beside_it
            a_growing_cache_leaks_until_it_has_a_name
            three_rare_jumps_are_a_leak
            four_kib_a_step_are_found_among_batches_of_varying_length
            graphs_leak_though_an_epoch_or_a_buffer_bounds_them
            a_leak_is_found_under_a_sawtooth
            tiny_items_leak_though_the_host_lists_none
            old_models_leak_though_they_are_model_data
            batches_that_get_longer_are_healthy
            varying_batches_and_a_full_replay_buffer_are_healthy
            an_evaluation_that_sums_its_losses_keeps_their_graphs
            one_long_batch_is_an_outlier_with_its_tags
            a_loss_that_is_alive_in_the_optimizer_keeps_its_graph
            upcast_logits_are_a_large_block_outside_any_scope
            a_cut_graph_leaves_weights_without_a_gradient
            a_frozen_base_is_untracked
            a_lora_keeps_the_gradients_of_its_base
            a_job_that_runs_out_in_its_first_step_prints_why
            reported_bugs_are_explained
        );
    };
    (@one [$($attribute:tt)*] $name:ident) => {
        #[test]
        $($attribute)*
        fn $name() {
            $crate::cases::$name();
        }
    };
    ($attributes:tt $($name:ident)*) => {
        $($crate::cases::tests!(@one $attributes $name);)*
    };
}
pub(crate) use tests;
