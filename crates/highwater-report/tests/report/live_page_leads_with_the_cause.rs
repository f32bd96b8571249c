use crate::live_page_shows_the_node::{named, words};
use crate::runs::{leaking, out_of_memory_in_step_0};
use crate::*;
use highwater_report::live::{Node, page};

fn rank(rank: u32, world_size: u32, status: Status) -> Status {
    let mut status = named("ddp", 100 + rank, status);
    (status.rank, status.world_size, status.launch) = (rank, world_size, Some("29500".into()));
    status
}

fn ended(mut status: Status, reason: ExitReason, at: f64) -> Status {
    status.exit = Some(build!(Exit { reason, at }));
    status
}

fn node(trainers: &[Status]) -> Node<'_> {
    Node::new(10.0).trainers(trainers)
}

#[test]
fn a_run_is_one_entry_with_the_rank_that_failed_first() {
    let killed = |number| rank(number, 8, ended(status("a"), ExitReason::Killed, 3.0));
    let mut ranks: Vec<_> = (0..8).map(killed).collect();
    ranks[5] = rank(5, 8, out_of_memory_in_step_0());
    let text = words(&node(&ranks));
    assert!(
        text.starts_with("Needs attention ddp, rank 5 of 8 pid 105 Died 10 s ago"),
        "{text}"
    );
    assert_in_order(
        &text,
        &[
            "Rank 5 was the first of 8 ranks to fail. All the others were killed after it.",
            "Activations make 83%",
            "Use a smaller batch",
            "Scopes up to the failure",
            "Recent exits",
            "out of memory ranks 0-4, 6-7: killed",
        ],
    );
    assert_eq!(
        page(&node(&ranks))
            .matches("<section id=\"trainer-")
            .count(),
        1
    );

    ranks.remove(5);
    assert_has(
        &words(&node(&ranks)),
        &["This page lacks rank 5, where the cause may lie."],
    );
}

#[test]
fn ranks_with_the_same_trouble_share_an_entry() {
    let ranks: Vec<_> = (0..4).map(|number| rank(number, 4, leaking())).collect();
    let text = words(&node(&ranks));
    let (attention, _) = text.split_once("Trainers").unwrap();
    assert_has(attention, &["ddp, rank 0 of 4 pid 100, and ranks 1-3 too"]);
    assert_eq!(attention.matches("+2.00 MiB a step").count(), 1);
}

#[test]
fn a_killed_gpu_trainer_keeps_the_leak_of_its_host() {
    let mut trainer = ended(status("gpt"), ExitReason::Killed, 0.0);
    let mut host = leaking().devices.remove(0);
    (host.device, host.uuid) = (DeviceId::Cpu, None);
    trainer.devices.push(host);
    let leak = "On cpu: +2.00 MiB a step";
    assert_in_order(
        &words(&node(&[trainer])),
        &["Died", leak, "No trainer", "Killed", leak],
    );
}

#[test]
fn ctrl_c_is_no_death() {
    let mut ranks = [ExitReason::Error, ExitReason::Killed].map(|it| ended(status("a"), it, 1.0));
    ranks[0].exit.as_mut().unwrap().message = Some("KeyboardInterrupt".into());
    let [python, killed] = ranks;
    let shown = page(&node(&[rank(0, 2, python), rank(1, 2, killed.clone())]));
    assert_has(&words_of(&shown), &["interrupted rank 1: killed"]);
    assert!(
        !shown.contains("attention") && !shown.contains(" bad\">"),
        "{shown}"
    );

    // A Rust trainer leaves no word of Ctrl-C.
    let shown = page(&node(&[killed]));
    assert_has(
        &words_of(&shown),
        &["Stopped 9 s ago", "Ctrl-C, a scheduler"],
    );
    assert!(
        !shown.contains(" bad\">") && !shown.contains("\"red\""),
        "{shown}"
    );
}

#[test]
fn a_pause_is_a_stall_only_when_the_alerts_would_say_so() {
    let is_stalled = |steps, pauses: &[f64]| {
        let paused = |(number, &pause): (u32, &f64)| {
            let mut trainer = rank(number, 2, status("a"));
            (trainer.steps, trainer.last_activity_at) = (steps, Some(-pause));
            trainer
        };
        let ranks: Vec<_> = (0..).zip(pauses).map(paused).collect();
        let text = words(&node(&ranks));
        assert_has(&text, &["no progress for"]);
        text.contains("Stalled")
    };
    assert!(!is_stalled(6, &[35.0]) && is_stalled(6, &[700.0]));
    assert!(!is_stalled(0, &[700.0]) && is_stalled(0, &[1900.0]));
    assert!(!is_stalled(6, &[700.0, 0.0]) && is_stalled(6, &[700.0, 650.0]));
}

#[test]
fn the_trainer_that_is_nearest_to_running_out_has_a_card() {
    let mut trainers: Vec<_> = (0..30).map(|pid| named("a", pid, leaking())).collect();
    trainers.push(named("tight", 0xff, status("a")));
    trainers[30].devices[0].headroom = Some(100 * MIB);
    let parts = [
        r##"href="#trainer-000000ff""##,
        r#"<section id="trainer-000000ff""#,
    ];
    assert_has(&page(&node(&trainers)), &parts);
}

#[test]
fn an_empty_page_says_how_to_start_python_and_rust() {
    assert_has(
        &words(&node(&[])),
        &["python -m highwater train.py", "highwater::run"],
    );
}
