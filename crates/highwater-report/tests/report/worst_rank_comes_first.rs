//! A status directory with all ranks of a run, or of several runs.

use crate::runs::{leaking, moment, out_of_memory_in_step_0};
use crate::*;

const START: f64 = 1.8e9;

/// A healthy rank that ran for 100 s, and peaked at 900 MiB.
fn rank(rank: u32, world_size: u32) -> Status {
    let mut status = leaking();
    status.devices[0].findings.clear();
    (status.rank, status.world_size) = (rank, world_size);
    (status.trainer, status.launch) = (format!("t{rank}"), Some("one".into()));
    status.started_at = START + f64::from(rank) / 100.0;
    end(&mut status, ExitReason::Finished, 100.0);
    status
}

fn ranks(world_size: u32) -> Vec<Status> {
    (0..world_size).map(|it| rank(it, world_size)).collect()
}

/// A killed trainer writes no exit.
fn end(status: &mut Status, reason: ExitReason, seconds: f64) {
    let at = START + seconds;
    status.written_at = at;
    status.exit = (reason != ExitReason::Killed).then(|| build!(Exit { reason, at }));
}

fn raise(status: &mut Status, mebibytes: u64) {
    let device = &mut status.devices[0];
    device.lifetime_peak = Some(mebibytes * MIB);
    device.worst = Some(moment(mebibytes, 300, "long", Vec::new()));
}

/// The same trainers, launched again after so many seconds.
fn later(mut run: Vec<Status>, seconds: f64) -> Vec<Status> {
    for status in &mut run {
        status.trainer += "-later";
        status.started_at += seconds;
        status.written_at += seconds;
        status.exit.iter_mut().for_each(|exit| exit.at += seconds);
    }
    run
}

type Files = Vec<(String, Vec<u8>)>;

fn directory(name: &str, trainers: &[Status]) -> Files {
    let files = |status: &Status| {
        let path = |file| format!("{name}/{}/{file}", status.trainer);
        [
            (path("status.json"), status.to_json()),
            (path("lock"), Vec::new()),
        ]
    };
    trainers.iter().flat_map(files).collect()
}

#[track_caller]
fn on_files(args: &str, files: &Files, code: i32) -> String {
    let files: Vec<_> = files.iter().map(|it| (it.0.as_str(), &it.1[..])).collect();
    let outcome = report(args, &files);
    let said = outcome.out + &outcome.err;
    assert_eq!(outcome.code, code, "{args}: {said}");
    said
}

#[track_caller]
fn on(args: &str, trainers: &[Status], code: i32) -> String {
    on_files(args, &directory("run", trainers), code)
}

/// A field of each entry of `ranks`.
#[track_caller]
fn listed(path: &str, trainers: &[Status], field: &str) -> Vec<Value> {
    let shown = on(&format!("show --json {path}"), trainers, 0);
    let shown: Value = serde_json::from_str(&shown).unwrap();
    let ranks = shown["ranks"].as_array().unwrap();
    assert_eq!(shown["trainer"], ranks[0]["trainer"]);
    ranks.iter().map(|it| it[field].clone()).collect()
}

#[test]
fn a_leak_comes_before_a_higher_peak_and_the_table_says_what_differs() {
    let mut run = ranks(5);
    run[2].devices[0].findings = leaking().devices.remove(0).findings;
    raise(&mut run[3], 990);
    run[4].steps = 480;
    assert_eq!(listed("run", &run, "rank"), [2, 3, 0, 1, 4]);
    assert_eq!(listed("run", &run, "peak_bytes")[1], 990 * MIB);
    assert_eq!(listed("run", &run, "findings")[0][0]["kind"], "leak");
    assert_eq!(listed("run", &run, "exit")[0]["reason"], "finished");
    let told = [
        "Rank 2 is the only one of 5 ranks that leaks.",
        "leak; graph kept",
        "90.0 MiB more than rank 1 (90.0 MiB from the forward pass)",
        "20 steps behind rank 1",
    ];
    assert_in_order(&on("show run", &run, 0), &told);
    assert_in_order(&words_of(&on("html run -o -", &run, 0)), &told);
    let chosen = on("show run --rank 3", &run, 0);
    assert_in_order(&chosen, &["This is rank 3.", "Peak    990 MiB"]);
    assert_has(&on("show run --rank 5", &run, 2), &["only ranks 0-4"]);
    assert!(!on("show run/t3", &run, 0).contains("Ranks"));
}

#[test]
fn the_rank_that_failed_first_comes_before_those_that_it_took_along() {
    let mut run = ranks(40);
    // A killed rank's last status is older than the failure that led to the kill.
    run.iter_mut()
        .for_each(|it| end(it, ExitReason::Killed, 49.2));
    run[7].devices = out_of_memory_in_step_0().devices;
    run[7].devices[0].failure.as_mut().unwrap().at = START + 50.0;
    end(&mut run[7], ExitReason::OutOfMemory, 55.0);
    run[7].exit.as_mut().unwrap().location = out_of_memory_in_step_0().exit.unwrap().location;
    end(&mut run[5], ExitReason::Error, 52.0);
    raise(&mut run[9], 905);
    assert_eq!(listed("run", &run, "rank")[..4], [7, 5, 9, 0]);
    assert_in_order(
        &on("show run --top 3", &run, 0),
        &[
            "Rank 7 was the first of 40 ranks to fail. Rank 5 failed after it. 38 of the others",
            "Ended   out of memory",
            "and ranks 0-4, 6, 8, 10-39: killed, at up to 900 MiB",
        ],
    );
    let said = on("check run --max-peak 1TiB", &run, 1);
    assert!(
        said.starts_with("FAIL    rank 7: the run ran out"),
        "{said}"
    );
}

#[test]
fn a_kill_comes_before_the_errors_that_it_caused() {
    let mut run = ranks(3);
    end(&mut run[0], ExitReason::Error, 50.1);
    run[0].exit.as_mut().unwrap().message = Some("Connection closed by peer".into());
    end(&mut run[1], ExitReason::Error, 60.0);
    end(&mut run[2], ExitReason::Killed, 50.0);
    assert_eq!(listed("run", &run, "rank"), [2, 1, 0]);

    end(&mut run[1], ExitReason::Killed, 50.5);
    raise(&mut run[1], 990);
    assert_eq!(listed("run", &run, "rank"), [1, 2, 0]);
    assert_has(&on("show run", &run, 0), &["can't tell which was first"]);
}

#[test]
fn two_launches_of_one_program_are_two_runs() {
    for ids in [[Some("a"), Some("b")], [Some("a"); 2], [None; 2]] {
        let (mut first, mut second) = (ranks(2), later(ranks(2), 101.0));
        // The rank that the first launch lacks is the first of the second to start.
        first.pop();
        second[0].started_at += 1.0;
        for (run, id) in [&mut first, &mut second].into_iter().zip(ids) {
            run.iter_mut().for_each(|it| it.launch = id.map(Into::into));
        }
        let both = [first, second].concat();
        let latest = listed("run/t1-later --all-ranks", &both, "trainer");
        assert_eq!(latest, ["t0-later", "t1-later"]);
        assert_eq!(listed("run/t0 --all-ranks", &both, "trainer"), ["t0"]);
        let refusal = on("check run --deny leak", &both, 2);
        assert_in_order(&refusal, &["holds 2 runs", "2 trainers", "1 trainer"]);
        on("check run/t1-later --all-ranks --deny leak", &both, 0);
    }
}

#[test]
fn launches_that_overlap_are_told_apart_by_their_ids() {
    let mut second = later(ranks(2), 0.005);
    (second.iter_mut()).for_each(|it| it.launch = Some("two".into()));
    let both = [ranks(2), second].concat();
    assert_eq!(listed("run/t1 --all-ranks", &both, "trainer"), ["t0", "t1"]);
}

#[test]
fn ranks_that_each_host_started_by_itself_are_one_run() {
    let mut run = ranks(4);
    for status in &mut run {
        status.host = format!("node-{}", status.rank / 2);
        status.run = format!("{}@{}", status.program, status.host);
        status.launch = Some(status.host.clone());
    }
    assert_eq!(listed("run", &run, "rank"), [0, 1, 2, 3]);
    assert_has(&on("show run", &run, 0), &["are alike", "(on node-1)"]);
}

#[test]
fn a_parent_is_of_its_childrens_run_and_a_stranger_is_not() {
    let mut trainers = ["parent", "child", "stranger"].map(|id| {
        let mut status = rank(0, 1);
        (status.trainer, status.launch) = (id.into(), None);
        status
    });
    trainers[1].launch = Some("parent".into());
    raise(&mut trainers[1], 990);
    let run = listed("run/parent --all-ranks", &trainers, "trainer");
    assert_eq!(run, ["child", "parent"]);
}

#[test]
fn check_holds_every_rank_to_the_budget() {
    let mut run = ranks(3);
    raise(&mut run[1], 990);
    let passed = on("check run --max-peak 990MiB --deny leak", &run, 0);
    assert_in_order(&passed, &["all 3 ranks", "rank 1: the peak"]);
    let failed = on("check run --max-peak 950MiB", &run, 1);
    assert!(failed.starts_with("FAIL    rank 1: the peak") && !failed.contains("PASS"));
    assert_has(
        &on("check run/t0 --max-peak 950MiB", &run, 0),
        &["only attn, rank 0 of 3"],
    );
    run[2].devices[0].device = DeviceId::Cuda(2);
    let partial = on("check run --max-peak 1GiB --device cuda:0", &run, 2);
    assert_has(&partial, &["no figures for cuda:0 on rank 2"]);
    assert_has(
        &on("show run --device cuda:2", &run, 0),
        &["This is rank 2."],
    );
}

#[test]
fn check_passes_no_run_with_a_rank_that_it_cant_judge() {
    let doubt = |spoil: &dyn Fn(&mut Vec<Status>), why: &str| {
        let mut run = ranks(3);
        spoil(&mut run);
        assert_has(
            &on("check run --max-peak 1GiB --deny leak", &run, 2),
            &[why],
        );
        // What is known to be over the budget stays so.
        assert_has(
            &on("check run --max-peak 1MiB --deny leak", &run, 1),
            &[why],
        );
    };
    doubt(&|run| drop(run.remove(1)), "no status was found for rank 1");
    doubt(
        &|run| end(&mut run[2], ExitReason::Killed, 9.0),
        "rank 2: it ended badly: killed",
    );
    doubt(
        &|run| run[1].steps = 3,
        "rank 1: --deny leak can't be checked: it finished 3 steps",
    );
    doubt(&|run| run[1].devices.clear(), "rank 1: it has no figures");
    let unread = build!(DeviceStatus {
        device: DeviceId::Cuda(5)
    });
    doubt(
        &|run| run[0].devices.push(unread.clone()),
        "no figures to check on cuda:5",
    );
    doubt(
        &|run| run.iter_mut().for_each(|it| it.world_size = u32::MAX),
        "ranks 3-4294967294",
    );

    let mut files = directory("run", &ranks(3));
    files[2].1.truncate(100);
    assert_has(
        &on_files("check run --deny leak", &files, 2),
        &["rank 1", "t1/status.json"],
    );
    assert_has(
        &on_files("show run", &files, 0),
        &["rank 1", "can't be read"],
    );
}

#[test]
fn a_rank_that_still_writes_on_another_host_is_neither_killed_nor_passed() {
    let mut run = ranks(2);
    (run[1].exit, run[1].written_at) = (None, unix_now() - 10.0);
    let mut files = directory("run", &run);
    files[3].1 = b"another kernel".into();
    assert_has(&on_files("show run", &files, 0), &["are alike", "not yet"]);
    assert_has(
        &on_files("check run --deny leak", &files, 2),
        &["rank 1: its status has no ending"],
    );
}

#[test]
fn diff_compares_each_rank_with_its_own_past() {
    let diff = |old: &[Status], new: &[Status], code| {
        let files = [directory("old", old), directory("new", new)].concat();
        on_files("diff old new", &files, code)
    };
    let mut old = ranks(3);
    raise(&mut old[0], 2000);
    assert_has(&diff(&old, &old, 0), &["Of 3 ranks, none grew"]);
    let mut new = old.clone();
    raise(&mut new[2], 1000);
    let told = [
        "rank 2 grew",
        "FAIL",
        "OVER     900 MiB    1000 MiB  rank 2",
    ];
    assert_in_order(&diff(&old, &new, 1), &told);
    assert_has(
        &diff(&old, &new[..2], 2),
        &["no status was found for rank 2"],
    );
    assert_has(&diff(&old, &ranks(4), 0), &["rank 3, against rank 0"]);
    let mut killed = old.clone();
    end(&mut killed[1], ExitReason::Killed, 9.0);
    assert_has(&diff(&old, &killed, 2), &["t1", "ended badly: killed"]);
}
