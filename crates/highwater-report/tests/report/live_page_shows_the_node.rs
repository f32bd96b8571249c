use crate::*;
use highwater_report::live::{Gpu, Node, Part, page};

pub fn words(node: &Node) -> String {
    words_of(&page(node))
}

pub fn named(run: &str, pid: u32, status: Status) -> Status {
    let mut status = status;
    (status.run, status.trainer, status.pid) = (run.into(), format!("{pid:08x}"), pid);
    status
}

/// A trainer on two GPUs of 40 GiB, with 39 GiB left on the first and 0.2 GiB on the second.
pub fn lopsided() -> Status {
    let mut status = named("pipeline", 300, status("attn"));
    status.devices = [(0, 39 << 30), (1, 205 * MIB)]
        .map(|(index, headroom)| {
            build!(DeviceStatus {
                device: DeviceId::Cuda(index),
                uuid: Some(format!("GPU-{}", index + 6)),
                capacity: Some(40 << 30),
                headroom: Some(headroom),
            })
        })
        .into();
    status
}

/// Thirty healthy trainers and thirty finished trials, after which come those in trouble.
pub fn crowd() -> Vec<Status> {
    let healthy = (0..30).map(|pid| named("a-healthy", pid, status("attn")));
    let finished = (30..60).map(|pid| {
        let mut trial = named("trial", pid, dead("attn"));
        trial.exit = Some(build!(Exit {
            reason: ExitReason::Finished,
            at: 1.0
        }));
        trial
    });
    let troubled = [
        named("z-dead", 100, runs::out_of_memory_in_step_0()),
        named("z-leaky", 200, runs::leaking()),
        lopsided(),
    ];
    healthy.chain(finished).chain(troubled).collect()
}

#[test]
fn a_trainer_has_its_peak_present_steps_scopes_and_chunks() {
    assert_has(
        &words(&Node::new(1.0).trainers([&status("attn")])),
        &[
            "running 6 steps",
            "Peak 400 MiB in backward attn step 5 · 40% of 1000 MiB parameters 100 MiB 25% non-model data 300 MiB 75%",
            "non-model data 30.0 MiB",
            "Recent steps",
            "attn backward 77.0 MiB -5 B",
            "Chunk map 1 chunk, 64.0 MiB",
        ],
    );
}

#[test]
fn a_gpu_has_its_breakdown_or_says_that_it_is_silent() {
    let gpu = Gpu::new("GPU-1", "GPU 0")
        .part(Part::Free, 6 << 30)
        .part(Part::Unattributed, 2 << 30);
    let trainer = status("gpt");
    let node = Node::new(1.0)
        .gpus([gpu, Gpu::new("GPU-2", "GPU 1")])
        .trainers([&trainer]);
    assert_has(
        &words(&node),
        &[
            "GPU 0 2.00 GiB of 8.00 GiB in use gpt, rank 0 unattributed 2.00 GiB 25% free 6.00 GiB 75%",
            "GPU 1 not answering",
        ],
    );
}

#[test]
fn an_exit_has_its_reason_place_and_age() {
    let text = words(&Node::new(300.0).trainers([&dead("attn")]));
    assert_has(
        &text,
        &[
            "No trainer is running",
            "out of memory backward attn",
            "130 MiB 5 min ago",
        ],
    );
}

#[test]
fn a_silent_or_stuck_trainer_is_not_called_running() {
    let mut trainer = status("a");
    assert_has(
        &words(&Node::new(60.0).trainers([&trainer])),
        &["no word for 60 s"],
    );
    trainer.written_at = 60.0;
    assert_has(
        &words(&Node::new(60.0).trainers([&trainer])),
        &["no progress for 60 s"],
    );
}

#[test]
fn a_crowded_node_gives_a_page_of_bounded_size() {
    let (live, exited) = (vec![status("a"); 1000], vec![dead("b"); 1000]);
    let node = Node::new(0.0).trainers(&live).trainers(&exited);
    assert_has(
        &words(&node),
        &["Trainers 256 of 1000", "Recent exits 20 of 1000"],
    );
    assert!(page(&node).len() < 400_000);
}

#[test]
fn what_needs_attention_comes_before_all_else() {
    let crowd = crowd();
    let gpus =
        [6, 7].map(|n| Gpu::new(format!("GPU-{n}"), format!("GPU {n}: H100")).part(Part::Free, 1));
    let text = words(&Node::new(1.0).trainers(&crowd).gpus(gpus));
    assert!(
        text.starts_with("Needs attention z-dead pid 100 Died"),
        "{text}"
    );
    assert_in_order(
        &text,
        &[
            "out of memory in forward blocks.2.attn, step 0",
            "It asked for 300 MiB at src/model.rs:80.",
            "Activations make 83% of the peak.",
            "Use a smaller batch.",
            "pipeline pid 300 Nearly full: 205 MiB (0.5%) left on GPU 7",
            "z-leaky pid 200 leak +2.00 MiB a step",
            "Trainers",
            "pipeline 0 300 GPU 6, GPU 7 nearly full",
            "205 MiB on GPU 7",
            "z-leaky 0 200 GPU-1 leaking",
            "Recent exits 20 of 31",
            "Folder z-dead 0 100 GPU-1 out of memory",
        ],
    );
}

#[test]
fn a_calm_node_still_names_the_trainer_that_is_nearest_to_running_out() {
    let mut trainers = [
        named("roomy", 1, status("a")),
        named("tight", 2, status("a")),
    ];
    trainers[1].devices[0].headroom = Some(100 * MIB);
    let text = words(&Node::new(1.0).trainers(&trainers));
    let expected = "Nothing needs attention tight pid 2 Nearest to running out: 100 MiB (10%) left";
    assert!(text.starts_with(expected), "{text}");
}

#[test]
fn an_unknown_headroom_is_not_replaced_by_the_margin() {
    let mut trainers = [named("unknown", 1, status("a"))];
    let device = &mut trainers[0].devices[0];
    (device.headroom, device.lifetime_peak) = (None, device.capacity);
    assert_eq!(device.margin(), Some(0));
    let text = words(&Node::new(1.0).trainers(&trainers)).to_lowercase();
    assert!(
        !text.contains("nearly full") && !text.contains(") left"),
        "{text}"
    );
}

#[test]
fn a_link_to_a_trainer_outlasts_the_start_of_another() {
    let trainers = [
        named("b", 11, status("a")),
        named("c", 12, status("a")),
        named("a", 13, status("a")),
    ];
    for running in [&trainers[..2], &trainers[..]] {
        let parts = [
            r##"<a href="#trainer-0000000c">c</a>"##,
            r#"<section id="trainer-0000000c"><div class="title"><h2>c</h2>"#,
        ];
        assert_has(&page(&Node::new(1.0).trainers(running)), &parts);
    }
}

#[test]
fn long_names_that_differ_in_the_middle_are_told_apart() {
    let name = |rate| format!("{0}-lr{rate}-{0}", "sweep".repeat(25));
    let trainers = [3, 4].map(|rate| named(&name(rate), rate, status("a")));
    let gpu = Gpu::new("GPU-1", "GPU 0").part(Part::Free, 1);
    let text = words(&Node::new(1.0).trainers(&trainers).gpus([gpu]));
    assert_has(
        &text,
        &[&format!("in use {}, rank 0 {}, rank 0", name(3), name(4))],
    );
}

#[test]
fn a_gpu_without_figures_says_why() {
    let gpu = Gpu::new("GPU-1", "GPU 0").note("It shares the host's memory.");
    let text = words(&Node::new(1.0).gpus([gpu]));
    assert_has(&text, &["GPU 0 It shares the host's memory."]);
    assert!(!text.contains("answering"), "{text}");
}
