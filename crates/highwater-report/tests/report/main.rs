//! The command and the live page, on files that the tests make.

mod any_file_is_survived;
mod bad_input_names_its_cause;
mod browser;
mod check_holds_a_budget;
mod diff_fails_only_on_growth;
mod evidence_completes_a_folder;
mod failure_comes_first;
mod figures_equal_a_plain_replay;
mod findings_come_first;
mod formats_stay_the_same;
mod live_page_is_never_out_of_date;
mod live_page_leads_with_the_cause;
mod live_page_shows_the_node;
mod names_stay_text;
mod plan_tells_what_would_fit;
mod report_page_fits_every_medium;
mod report_page_hides_nothing;
mod runs;
mod server;
mod show_answers_first;
mod trace_is_well_formed;
mod trainer;
mod watch_follows_a_run;
mod whole_card_is_told;
mod whole_run_is_told;
mod worst_rank_comes_first;

use highwater_status::*;
use serde_json::Value;
use std::process::Command;
use trainer::{MIB, Trainer};

type InMemory<'a> = Trainer<&'a mut Vec<u8>>;

struct Outcome {
    code: i32,
    out: String,
    err: String,
}

/// Runs the command in a new folder that holds `files`.
fn report(args: &str, files: &[(&str, &[u8])]) -> Outcome {
    let folder = tempfile::tempdir().unwrap();
    for (name, contents) in files {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, contents).unwrap();
    }
    let output = Command::new(env!("CARGO_BIN_EXE_highwater-report"))
        .args(args.split(' '))
        .current_dir(&folder)
        .env_remove("HIGHWATER_DIR")
        .env("XDG_STATE_HOME", folder.path().join("state"))
        .output()
        .unwrap();
    for (name, contents) in files {
        let after = std::fs::read(folder.path().join(name)).unwrap();
        assert!(after == *contents, "`{args}` changed {name}");
    }
    Outcome {
        code: output.status.code().expect("no signal"),
        out: String::from_utf8(output.stdout).unwrap(),
        err: String::from_utf8(output.stderr).unwrap(),
    }
}

/// What a command that succeeds prints for one file.
fn print(command: &str, file: &[u8]) -> String {
    let outcome = report(&format!("{command} run"), &[("run", file)]);
    assert_eq!(outcome.code, 0, "{}", outcome.err);
    outcome.out
}

fn json(command: &str, file: &[u8]) -> Value {
    serde_json::from_str(&print(command, file)).unwrap()
}

fn record(work: impl FnOnce(&mut InMemory)) -> Vec<u8> {
    let mut file = Vec::new();
    let mut trainer = Trainer::new(&mut file, "gpt");
    work(&mut trainer);
    trainer.end();
    file
}

/// Five steps of four layers, which peak at 336 MiB. `fault` is told the step.
fn transformer(fault: impl Fn(&mut InMemory, u64)) -> Vec<u8> {
    record(|t| (0..5).for_each(|step| t.transformer_step(4, MIB, |t| fault(t, step))))
}

fn clean() -> Vec<u8> {
    transformer(|_, _| {})
}

/// A running trainer whose every name is `name`.
fn status(name: &str) -> Status {
    let at = build!(Location {
        scope: name.into(),
        phase: Phase::Backward
    });
    let mut model = ModelBytes::default();
    model[Kind::Parameters] = 100 * MIB;
    let device = build!(DeviceStatus {
        device: DeviceId::Cuda(0),
        uuid: Some("GPU-1".into()),
        probe: name.into(),
        allocated: Some(130 * MIB),
        model,
        capacity: Some(1000 * MIB),
        lifetime_peak: Some(400 * MIB),
        last_step: Some(build!(LastStep {
            peak: 400 * MIB,
            peak_model: model,
            peak_at: at.clone()
        })),
        phases: vec![build!(PhasePeak {
            phase: Phase::Backward,
            peak: 400 * MIB
        })],
        scopes: vec![build!(ScopeRow {
            scope: name.into(),
            phase: Phase::Backward,
            peak: 400 * MIB,
            growth: 77 * MIB,
            retained: -5,
        })],
    });
    let step = |step| {
        build!(StepSummary {
            step,
            seconds: 0.25,
            peak: 400 * MIB,
            peak_model: 100 * MIB,
            end: 100 * MIB
        })
    };
    let (state, place, bytes) = (ChunkState::Hold, Place::Host, 64 * MIB);
    build!(Status {
        trainer: name.into(),
        run: name.into(),
        program: name.into(),
        host: name.into(),
        steps: 6,
        running: Some(at),
        devices: vec![device],
        recent_steps: (0..6).map(step).collect(),
        problems: [(name.into(), 1)].into(),
        chunks: Some(build!(ChunkStatus {
            totals: vec![build!(ChunkTotal {
                group: name.into(),
                state,
                place,
                chunks: 1,
                bytes
            })],
            map: vec![build!(ChunkEntry {
                group: name.into(),
                state,
                place,
                bytes,
                used_bytes: bytes / 2
            })],
        })),
    })
}

/// The same trainer after it ran out of memory.
fn dead(name: &str) -> Status {
    let mut status = status(name);
    status.exit = Some(build!(Exit {
        reason: ExitReason::OutOfMemory,
        location: status.running.take(),
        step: Some(6),
        message: Some(name.into()),
    }));
    status
}

/// The words of a page's content, without its markup.
fn words_of(page: &str) -> String {
    let main = &page[page.find("<main>").unwrap()..page.find("</main>").unwrap()];
    let text = main
        .split('<')
        .filter_map(|tag| Some(tag.split_once('>')?.1));
    let words: Vec<_> = text.flat_map(str::split_whitespace).collect();
    words.join(" ")
}

#[track_caller]
fn assert_in_order(text: &str, parts: &[&str]) {
    let mut rest = text;
    for part in parts {
        let found = rest.split_once(part);
        rest = found
            .unwrap_or_else(|| panic!("no {part:?} in its place in:\n{text}"))
            .1;
    }
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}
