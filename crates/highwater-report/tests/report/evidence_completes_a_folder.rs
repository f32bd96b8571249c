//! A folder's evidence gives the findings, every row and a timeline, and says what it lacks.

use crate::runs::{moment, row};
use crate::*;
use highwater_status::evidence::{
    Block, Boundary, DeviceEvidence, Event, Evidence, Reading, Scope, Site, Trace, TraceKind,
};
use highwater_status::measurements::Measurements;
use highwater_status::recording::Region;

/// Step 3 peaks at 900 MiB in `blocks.1`. `wide` makes 300 MiB, which the next code frees.
fn trace() -> Trace {
    let block = |size: u64, site, origin, kind| {
        build!(Block {
            bytes: size * MIB,
            site,
            origin,
            kind
        })
    };
    let at = |region, site, allocated: u64, peak: u64| {
        let reading = Some(build!(Reading {
            allocated: allocated * MIB,
            peak: peak * MIB
        }));
        build!(Boundary {
            region,
            site,
            reading
        })
    };
    use {Event::*, Region::*};
    build!(Trace {
        kind: TraceKind::Worst,
        step: Some(3),
        steps_before: 3,
        allocated: 150 * MIB,
        model: moment(900, 3, "", Vec::new()).model,
        blocks: vec![
            block(100, 0, Origin::Setup, Some(Kind::Parameters)),
            block(50, 0, Origin::Setup, None),
            block(300, 2, Origin::Forward, None),
            block(250, 3, Origin::Forward, None),
            block(500, 4, Origin::Forward, None),
        ],
        alive_at_start: 2,
        moment: 11,
        events: vec![
            Enter(at(Step, 0, 150, 150)),
            Enter(at(Phase, 1, 150, 150)),
            Enter(at(Scope, 2, 150, 150)),
            Allocate(2),
            Leave(at(Scope, 2, 450, 450)),
            Free(2),
            Enter(at(Scope, 3, 150, 450)),
            Allocate(3),
            Leave(at(Scope, 3, 400, 400)),
            Enter(at(Scope, 4, 400, 400)),
            Allocate(4),
            Leave(at(Scope, 4, 900, 900)),
            Free(3),
            Free(4),
            Leave(at(Phase, 1, 150, 900)),
            Leave(at(Step, 0, 150, 150)),
        ],
    })
}

/// A finished run whose status has room for one of its three rows, and has no findings.
pub fn run() -> (Status, Evidence) {
    let rows = vec![
        row("wide", 300, 300),
        row("blocks.0", 250, 250),
        row("blocks.1", 500, 500),
    ];
    let worst = moment(900, 3, "blocks.1", rows);
    let mut status = status("gpt");
    status.exit = Some(build!(Exit {
        reason: ExitReason::Finished
    }));
    let told = status.devices[0].worst.insert(worst.clone());
    told.scopes_omitted = told.scopes.drain(..2).len() as u64;
    status.devices[0].lifetime_peak = Some(900 * MIB);

    let site = |scope, phase| build!(Site { scope, phase });
    let in_scopes = [None, Some(0), Some(1), Some(2)].map(|scope| site(scope, Phase::Forward));
    let evidence = build!(Evidence {
        trainer: "gpt".into(),
        scopes: (worst.scopes.iter())
            .map(|it| build!(Scope {
                path: it.scope.clone()
            }))
            .collect(),
        sites: [&[site(None, Phase::Other)], &in_scopes[..]].concat(),
        devices: vec![build!(DeviceEvidence {
            device: DeviceId::Cuda(0),
            has_blocks: true,
            traces: vec![trace()],
            measurements: build!(Measurements {
                has_ended: true,
                peak: 900 * MIB,
                last_finished_step: Some(5),
                worst: Some(worst),
            }),
        })],
    });
    (status, evidence)
}

pub fn lines(evidence: &Evidence) -> Vec<u8> {
    evidence.to_json_lines(Evidence::MAX_BYTES).unwrap()
}

pub fn of_folder(command: &str, status: &Status, evidence: &[u8]) -> Outcome {
    let files: [(&str, &[u8]); 3] = [
        ("gpt/status.json", &status.to_json()),
        ("gpt/lock", b""),
        ("gpt/evidence.jsonl", evidence),
    ];
    report(&format!("{command} gpt"), &files)
}

/// The folders of real trainers: one leaks, one ran out of memory in its first step, and one's
/// workers leak.
pub const SAMPLES: [(&[u8], &[u8]); 3] = [
    (
        include_bytes!("../samples/leaking/status.json"),
        include_bytes!("../samples/leaking/evidence.jsonl"),
    ),
    (
        include_bytes!("../samples/refused/status.json"),
        include_bytes!("../samples/refused/evidence.jsonl"),
    ),
    (
        include_bytes!("../samples/workers/status.json"),
        include_bytes!("../samples/workers/evidence.jsonl"),
    ),
];

#[test]
fn evidence_of_version_1_gives_the_finding_that_its_trainer_led_with() {
    for (status, evidence) in SAMPLES {
        let mut status = Status::from_json(status).unwrap();
        let told = std::mem::take(&mut status.devices[0].findings).remove(0);
        status.exit = Some(Exit::default());
        let shown = of_folder("show --json", &status, evidence).out;
        let found = &serde_json::from_str::<Value>(&shown).unwrap()["findings"][0];
        let expected = serde_json::json!([told.kind, told.bytes, told.source]);
        assert_eq!(
            serde_json::json!([found["kind"], found["bytes"], found["source"]]),
            expected
        );
    }
}

const KEPT: &str = "The most is kept by blocks.1 (500 MiB), blocks.0 (250 MiB).";

#[test]
fn every_command_works_the_findings_out_from_the_blocks_alive_at_the_peak() {
    let (status, evidence) = run();
    for (command, code) in [
        ("show", 0),
        ("html -o -", 0),
        ("check --deny activations", 1),
    ] {
        let outcome = of_folder(command, &status, &lines(&evidence));
        assert_eq!(outcome.code, code, "{}", outcome.err);
        assert_has(&outcome.out, &[KEPT]);
    }
}

#[test]
fn the_rows_that_the_status_left_out_are_there() {
    let (status, evidence) = run();
    let shown = of_folder("show --json", &status, &lines(&evidence)).out;
    let summary: Value = serde_json::from_str(&shown).unwrap();
    let rows = summary["scopes"].as_array().unwrap();
    let names: Vec<_> = rows.iter().map(|row| &row["scope"]).collect();
    assert_eq!(names, ["wide", "blocks.0", "blocks.1"]);
    assert_eq!(summary["scopes_omitted"], 0);
}

#[test]
fn the_page_draws_each_block_and_claims_no_time() {
    let (status, evidence) = run();
    let page = of_folder("html -o -", &status, &lines(&evidence)).out;
    assert_in_order(
        &words_of(&page),
        &[
            "Memory over step 3 in the order of events",
            "peak 900 MiB · forward blocks.1",
            "forward wide: 450 MiB 300 MiB from forward 50.0 MiB from setup 100 MiB parameters",
            "forward: 650 MiB 500 MiB from forward",
        ],
    );
    assert!(!page.contains("host time") && !page.contains("HIGHWATER_RECORD"));
}

#[test]
fn a_thread_that_works_in_the_owners_place_is_named_for_the_peak() {
    let (status, mut evidence) = run();
    for event in &mut evidence.devices[0].traces[0].events[9..12] {
        if let Event::Enter(at) | Event::Leave(at) = event {
            at.thread = 7;
        }
    }
    let page = of_folder("html -o -", &status, &lines(&evidence)).out;
    assert_has(&page, &["peak 900 MiB · forward blocks.1"]);
}

#[test]
fn whatever_the_evidence_had_no_room_for_is_said() {
    let (status, whole) = run();
    let (mut full_table, mut long_step) = (whole.clone(), whole.clone());
    full_table.devices[0].blocks_omitted = 70;
    long_step.devices[0].traces[0].is_partial = true;
    let mut many_scopes = whole.clone();
    many_scopes.devices[0].scopes = (0..100_000)
        .map(|it| row(&format!("experts.{it}"), 1, 1))
        .collect();
    let file = lines(&whole);
    let small = (file.len() as u64 / 4..).find_map(|limit| whole.to_json_lines(limit));
    for (file, note) in [
        (
            lines(&full_table),
            "no room to follow 70 blocks. Totals are exact",
        ),
        (lines(&long_step), "too many events in step 3"),
        (
            many_scopes.to_json_lines(8 << 20).unwrap(),
            "no room for the smallest scopes",
        ),
        (small.unwrap(), "no room for 1 trace"),
        (
            file[..file.len() - 30].into(),
            "The evidence file is cut short",
        ),
        (
            b"{\"format\":\"highwater-evidence\",\"version\":9}".into(),
            "format version 9",
        ),
        (b"weights".into(), "evidence can't be read"),
    ] {
        for command in ["show", "html -o -", "check --max-peak 1GiB"] {
            assert_has(&of_folder(command, &status, &file).out, &["900 MiB", note]);
        }
    }
    assert!(!of_folder("show", &status, &file).out.contains("evidence"));
}

#[test]
fn evidence_that_is_older_than_the_status_or_of_another_trainer_gives_no_findings() {
    let (mut status, whole) = run();
    status.devices[0].findings = runs::leaking().devices.remove(0).findings;
    let (mut older, mut other) = (whole.clone(), whole);
    let measured = &mut older.devices[0].measurements;
    (measured.has_ended, measured.last_finished_step) = (false, Some(3));
    other.trainer = "bert".into();
    for evidence in [older, other] {
        let shown = of_folder("show", &status, &lines(&evidence)).out;
        assert!(
            shown.starts_with("Leak") && !shown.contains(KEPT),
            "{shown}"
        );
    }
}

/// The figures that a page calls a peak, in its headline and over its timelines.
fn peaks_on(page: &str) -> Vec<String> {
    let words = words_of(page).to_lowercase();
    let figures = words
        .split("peak ")
        .skip(1)
        .map(|rest| rest.split(' ').next().unwrap());
    figures
        .filter(|it| it.parse::<u64>().is_ok())
        .map(String::from)
        .collect()
}

#[test]
fn a_step_that_rose_after_its_last_events_has_one_peak() {
    let (mut status, mut evidence) = run();
    evidence.devices[0].traces[0].events.truncate(11);
    evidence.devices[0].measurements.has_ended = false;
    status.recent_steps.clear();
    // The kill left a higher reading, and the rows of the last status.
    let mut moment = status.devices[0].worst.clone().unwrap();
    moment.allocated = 990 * MIB;
    let (reason, details_age) = (ExitReason::Killed, Some(1.0));
    let location = Some(moment.location.clone());
    status.exit = Some(build!(Exit {
        reason,
        step: Some(3),
        location
    }));
    status.devices[0].failure = Some(build!(Failure {
        reason,
        moment,
        details_age
    }));
    let page = of_folder("html -o -", &status, &lines(&evidence)).out;
    assert_has(
        &words_of(&page),
        &["990 MiB was allocated", "highest shown 900 MiB"],
    );
    assert_eq!(peaks_on(&page), [""; 0]);
    let shown = of_folder("show", &status, &lines(&evidence)).out;
    assert_has(
        &shown,
        &[
            "Peak    990 MiB",
            "990 MiB  forward\n",
            "990 MiB  forward    blocks.1",
        ],
    );

    // A recording's line on the worst moment can be newer than its last event.
    let mut recording = Vec::new();
    let mut trainer = Trainer::new(&mut recording, "gpt");
    trainer.step(|t| {
        t.phase(Phase::Forward, |t| {
            t.scope("attn", |t| t.allocate(200 * MIB))
        })
    });
    let worst = recording::Event::Worst(runs::moment(990, 0, "mlp", Vec::new()).into());
    trainer.write(worst);
    let mut lines: Vec<_> = recording.split_inclusive(|&byte| byte == b'\n').collect();
    lines.drain(lines.len() - 3..lines.len() - 1);
    assert_eq!(peaks_on(&print("html -o -", &lines.concat())), ["990"]);
    let summary = json("show --json", &lines.concat());
    assert_eq!(summary["steps"][0]["peak_bytes"], 990 * MIB);
}
