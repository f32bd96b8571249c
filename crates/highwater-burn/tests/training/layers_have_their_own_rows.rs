use crate::model::{HIDDEN, Net, WIDTH, flex, train, update};
use crate::{Job, MIB, assert_near, in_child, turn};
use burn::module::Lora;
use burn::nn::transformer::{TransformerEncoderConfig, TransformerEncoderInput};
use burn::optim::SgdConfig;
use burn::prelude::*;
use highwater::Phase::{Backward, Eval, Forward};
use highwater_burn as hw;

const ROWS: usize = 1024;
const HIDDEN_BYTES: u64 = (4 * ROWS * HIDDEN) as u64;
const WIDTH_BYTES: u64 = (4 * ROWS * WIDTH) as u64;
/// The graph's nodes and the tensors' headers.
const SLACK: u64 = 24 << 10;

#[test]
fn each_layer_keeps_its_output_and_frees_its_input() {
    let (_turn, job) = (turn(), Job::start());
    let _model = train(
        hw::track(Net::new(&flex())),
        &mut SgdConfig::new().init(),
        [ROWS; 3],
    );
    let device = job.device();
    let retained = |path, phase| device.scope(path, phase).unwrap().retained;
    assert_near(retained("blocks.1.up", Forward), HIDDEN_BYTES, SLACK);
    assert_near(retained("blocks.1.down", Forward), WIDTH_BYTES, SLACK);
    assert_near(
        retained("blocks.1", Forward),
        HIDDEN_BYTES + WIDTH_BYTES,
        SLACK,
    );
    // `down` swaps its input for a gradient of that size, and uses up the gradient of its output.
    assert_near(-retained("blocks.1.down", Backward), WIDTH_BYTES, SLACK);
    assert_near(-retained("blocks.1.up", Backward), HIDDEN_BYTES, SLACK);
    assert_eq!(job.problems(), [""; 0]);
}

#[test]
fn a_temporary_is_its_layers_and_makes_the_peak() {
    let (_turn, job) = (turn(), Job::start());
    let model = hw::track(Net::new(&flex()).with_scratch(8 * MIB));
    let model = train(model, &mut SgdConfig::new().init(), [4; 2]).valid();
    let device = job.device();
    assert_near(
        device.scope("blocks.1.up", Forward).unwrap().growth,
        8 * MIB,
        SLACK,
    );
    assert!(device.scope("blocks.2.up", Forward).unwrap().growth < SLACK);
    assert_eq!(device.worst.unwrap().location.scope, "blocks.1.up");

    hw::evaluate(|| model.loss(4));
    assert_near(
        job.device().scope("blocks.1.up", Eval).unwrap().growth,
        8 * MIB,
        SLACK,
    );
}

#[test]
fn scopes_place_weightless_work_and_adapted_blocks() {
    let (_turn, job) = (turn(), Job::start());
    let mut model = hw::track(Net::new(&flex()).apply_lora(Lora::new(2, 4.)));
    let mut optimizer = SgdConfig::new().init();
    for _ in 0..2 {
        let step = || {
            let mut x = Tensor::ones([ROWS, WIDTH], &flex());
            for (index, block) in model.blocks.iter().enumerate() {
                x = hw::scope(&format!("blocks.{index}"), || {
                    let x = block.forward(x);
                    hw::scope("wide", || {
                        x.repeat_dim(1, 32).exp().slice(s![.., 0..WIDTH]).tanh()
                    })
                });
            }
            update(model, &mut optimizer, x.mean())
        };
        model = hw::step(step).unwrap();
    }
    let device = job.device();
    let row = |path, phase| {
        device
            .scope(path, phase)
            .unwrap_or_else(|| panic!("{path}"))
    };
    assert!(row("blocks.1.wide", Forward).growth >= 32 * WIDTH_BYTES);
    assert!(
        row("blocks.1.wide", Backward).growth >= 30 * WIDTH_BYTES,
        "{:?}",
        device.scopes
    );
    assert!(row("blocks.1", Backward).own_share().0 < 8 * WIDTH_BYTES);
    assert_near(row("blocks.1.up", Forward).retained, HIDDEN_BYTES, SLACK);
    let worst = device.worst.as_ref().unwrap();
    let scope = worst
        .scopes
        .iter()
        .find(|it| it.scope == "blocks.1.wide")
        .unwrap();
    assert!(
        scope
            .source
            .as_ref()
            .unwrap()
            .contains("layers_have_their_own_rows.rs")
    );
}

#[test]
fn a_plain_backward_gets_a_warning() {
    let (_turn, job) = (turn(), Job::start());
    let model = hw::track(Net::new(&flex()));
    hw::step(|| model.loss(4).backward()).unwrap();
    assert_eq!(job.problems(), ["backward_unhooked"]);
}

/// A backtrace would leave its symbols on the heap that the other tests measure.
#[test]
fn a_panic_fails_one_step_and_no_more() {
    let output = in_child(panic_and_go_on);
    assert!(output.status.success(), "{output:?}");
}

fn panic_and_go_on() {
    let job = Job::start();
    let model = hw::track(Net::new(&flex()));
    let misshapen =
        || hw::step(|| hw::scope("all", || model.forward(Tensor::ones([2, 3], &flex()))));
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(misshapen)).is_err());
    assert_eq!(
        job.device().failure.unwrap().moment.location.scope,
        "blocks.0.up"
    );
    train(model, &mut SgdConfig::new().init(), [4]);
    let status = job.tracker.status();
    assert_eq!(
        (status.steps, status.failed_steps, status.running),
        (1, 1, None)
    );
    assert_eq!(job.problems(), [""; 0]);
}

#[test]
fn a_refusal_on_the_host_names_its_layer() {
    let output = in_child(|| {
        let model = hw::track(Net::new(&flex()).with_scratch(1 << 50));
        let _ = highwater::run(|| hw::step(|| model.loss(4)));
    });
    let account = String::from_utf8_lossy(&output.stderr);
    assert!(
        account.contains("ran out of memory in step 0, in forward, in blocks.1.up"),
        "{account}"
    );
    assert!(account.contains("It asked for 1.00 PiB"), "{account}");
}

/// With a batch of sequences burn reshapes each weight, whose gradient then comes at the very end.
#[test]
fn a_transformers_blocks_each_free_what_they_kept() {
    let (_turn, job) = (turn(), Job::start());
    let mut model = hw::track(TransformerEncoderConfig::new(16, 64, 2, 3).init(&flex()));
    let mut optimizer = SgdConfig::new().init();
    for _ in 0..2 {
        let step = || {
            let x = Tensor::ones([8, 64, 16], &flex()).require_grad();
            let y = model.forward(TransformerEncoderInput::new(x));
            let loss = hw::scope("loss", || y.mean());
            update(model, &mut optimizer, loss)
        };
        model = hw::step(step).unwrap();
    }
    let device = job.device();
    let retained = |path, phase| device.scope(path, phase).unwrap().retained;
    for path in ["layers.1", "layers.1.mha", "layers.1.pwff"] {
        let kept = retained(path, Forward).cast_unsigned();
        assert!(kept > MIB / 4);
        assert_near(-retained(path, Backward), kept, kept / 4);
    }
}

/// All these graphs have one shape. Some passes follow an earlier one's route, and others mustn't.
#[test]
fn the_backward_pass_follows_a_forward_pass_that_changes() {
    let (_turn, job) = (turn(), Job::start());
    let (mut model, mut optimizer) = (hw::track(Net::new(&flex())), SgdConfig::new().init());
    for used in [[0, 1], [0, 1], [0, 1], [2, 1], [0, 1], [1, 2], [2, 1]] {
        let step = hw::enter_step();
        let x = Tensor::ones([ROWS, WIDTH], &flex());
        let y = used.iter().fold(x, |x, &it| model.blocks[it].forward(x));
        let loss = model.head.forward(y).square().mean();
        model = update(model, &mut optimizer, loss);
        step.finish().unwrap();

        let device = job.device();
        let row = |block, layer| device.scope(&format!("blocks.{block}.{layer}"), Backward);
        assert_near(-row(used[1], "down").unwrap().retained, WIDTH_BYTES, SLACK);
        assert_near(-row(used[1], "up").unwrap().retained, HIDDEN_BYTES, SLACK);
        assert!(row(used[0], "down").is_some());
        assert!(row(3 - used[0] - used[1], "down").is_none(), "{used:?}");
    }
}
