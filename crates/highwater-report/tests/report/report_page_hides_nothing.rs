//! The HTML report has every block, rank and device, and says what its input lacks.

use crate::evidence_completes_a_folder::{lines, of_folder, run};
use crate::report_page_fits_every_medium::{emulate, open, open_page};
use crate::runs::{leaking, moment, out_of_memory_in_step_0, write_account};
use crate::*;
use highwater_status::evidence::{Tensor, TraceKind};
use highwater_status::recording::ChunkOp;
use serde_json::json;

/// The left and right edge of each element, in thousandths of its chart.
fn extents(selector: &str) -> String {
    format!(
        "[...document.querySelectorAll('{selector}')].map(it => it.getBBox())
            .map(box => [Math.round(box.x), Math.round(box.x + box.width)])"
    )
}

#[test]
#[ignore = "needs chromium; run tests/run"]
fn the_blocks_of_the_peak_have_their_lives_layers_shapes_and_lines() {
    let (status, mut evidence) = run();
    evidence.sources = vec!["model.py:7".into()];
    evidence.tensors = vec![build!(Tensor {
        operation: Some("softmax".into()),
        shape: vec![8, 512],
        dtype: "f32".into()
    })];
    // Only an earlier step has been described.
    let mut described = evidence.devices[0].traces[0].clone();
    (described.kind, described.step, described.steps_before) = (TraceKind::Described, Some(1), 1);
    (described.blocks[4].tensor, described.blocks[4].source) = (Some(0), Some(0));
    evidence.devices[0].traces.push(described);
    let mut browser = open_page(of_folder("html -o -", &status, &lines(&evidence)).out);
    let rows = "[...document.querySelectorAll('.block')]
        .map(it => it.querySelector('.side').innerText + ': ' + it.querySelector('p').innerText)";
    let expected = [
        "500 MiB: f32 [8, 512] from softmax · forward blocks.1 · model.py:7",
        "250 MiB: forward blocks.0",
        "100 MiB: parameters, in 1 block",
        "50.0 MiB: outside any scope · from setup",
    ];
    assert_eq!(browser.evaluate(rows), json!(expected));

    let lives: Vec<[u32; 2]> =
        serde_json::from_value(browser.evaluate(&extents(".block g path"))).unwrap();
    let [[peak, _]]: [[u32; 2]; 1] =
        serde_json::from_value(browser.evaluate(&extents(".plot:not(.block) .peak-line"))).unwrap();
    let [later, earlier, weights, _] = lives[..] else {
        panic!("{lives:?}")
    };
    assert_eq!(weights, [0, 1000]);
    let order = [
        0,
        earlier[0],
        later[0],
        peak + 1,
        earlier[1],
        later[1],
        1000,
    ];
    assert!(order.is_sorted_by(|a, b| a < b), "{order:?}");
}

#[test]
#[ignore = "needs chromium; run tests/run"]
fn a_layer_is_found_by_its_full_name_and_the_tree_unfolds_and_prints() {
    let mut browser = open(&record(|t| t.transformer_step(40, MIB, |_| {})));
    let visible =
        "[...document.querySelectorAll('.tree code')].filter(it => it.checkVisibility()).length";
    assert_eq!(browser.evaluate(visible), 40);
    emulate(&mut browser, "print", "light");
    assert_eq!(browser.evaluate(visible), 120);
    emulate(&mut browser, "screen", "light");
    browser.evaluate("document.querySelector('.unfold').click()");
    assert_eq!(browser.evaluate(visible), 120);

    let search = "getSelection().collapse(document.querySelector('.tree')), find('blocks.31.mlp')
        && !!getSelection().anchorNode.parentElement.closest('.tree')";
    assert_eq!(browser.evaluate(search), true);
    let on_top = "getSelection().anchorNode.parentElement.scrollIntoView({block: 'center'}),
        document.elementFromPoint(600, 5).closest('.head').innerText.split(/\\s+/).join(' ').trim()";
    assert_eq!(
        browser.evaluate(on_top),
        "forward Growth Retained backward Growth Retained"
    );
}

#[test]
#[ignore = "needs chromium; run tests/run"]
fn a_deep_failure_is_marked_in_the_picture() {
    fn descend(t: &mut InMemory, names: &[&str]) {
        t.allocate(MIB);
        match names {
            [] => t.run_out_of_memory(),
            [name, rest @ ..] => t.scope(name, |t| descend(t, rest)),
        }
    }
    let file =
        record(|t| t.step(|t| t.phase(Phase::Forward, |t| descend(t, &["a", "b", "c", "d", "e"]))));
    let mut browser = open(&file);
    let marks = "[document.querySelector('.tile.marked').title.split(' · ')[0], document.querySelector('.below').innerText]";
    assert_eq!(
        browser.evaluate(marks),
        json!(["forward a.b.c", "failed · forward a.b.c.d.e"])
    );
}

#[test]
#[ignore = "needs chromium; run tests/run"]
fn steps_stand_at_their_numbers() {
    let mut status = status("gpt");
    status.steps = 100;
    status.recent_steps.truncate(3);
    for (step, number) in status.recent_steps.iter_mut().zip([0, 12, 99]) {
        step.step = number;
    }
    let mut browser = open(&status.to_json());
    let bars = browser.evaluate(&extents("svg[aria-label=Steps] path.model"));
    assert_eq!(bars, json!([[0, 10], [120, 130], [990, 1000]]));
    assert_has(&browser.text(), &["the file has 3 of the run's 100 steps"]);
}

#[test]
#[ignore = "needs chromium; run tests/run"]
fn no_two_parts_of_a_bar_share_a_colour() {
    let mut status = leaking();
    let worst = status.devices[0].worst.as_mut().unwrap();
    worst.model[Kind::Other] = 170 * MIB;
    worst.named = (0..16)
        .map(|n| {
            build!(NamedBytes {
                name: format!("cache {n}"),
                bytes: 10 * MIB
            })
        })
        .collect();
    let colours = "{ const parts = [...document.querySelector('.thick .bar').children];
        [parts.length, new Set(parts.map(it => getComputedStyle(it).backgroundColor)).size] }";
    assert_eq!(open(&status.to_json()).evaluate(colours), json!([20, 20]));
}

#[test]
#[ignore = "needs chromium; run tests/run"]
fn a_chunks_move_back_never_hides_its_move_there() {
    let mut browser = open(&record(|t| {
        t.step(|t| {
            t.scope("layer", |t| t.temporary(900 * MIB));
            for place in [Place::Device, Place::Host] {
                t.chunk(ChunkOp::Move, 0, "weights", ChunkState::Hold, place);
            }
            t.scope("layer", |t| t.temporary(900 * MIB));
        })
    }));
    let are_apart = "{ const [there, back] = ['to-device', 'to-host'].map(it => document.querySelector('path.' + it).getBBox());
        Math.abs(there.x - back.x) <= 1 && there.y + there.height <= back.y + 0.1 }";
    assert_eq!(browser.evaluate(are_apart), true);
    assert_has(&browser.text(), &["2 moves, each with its own mark"]);
}

#[test]
fn an_early_step_of_a_recording_is_not_called_the_latest() {
    let file = record(|t| {
        t.transformer_step(4, MIB, |_| {});
        write_account(t, &leaking());
    });
    assert_has(
        &words_of(&print("html -o -", &file)),
        &["The last recorded step peaked at 336 MiB"],
    );
    assert_has(
        &print("show", &file),
        &["the last recorded step peaked at 336 MiB"],
    );
}

#[test]
fn a_killed_trainers_page_says_what_is_old_and_what_is_missing() {
    let (mut status, evidence) = run();
    let page = |status: &Status| words_of(&of_folder("html -o -", status, &lines(&evidence)).out);
    assert!(!page(&status).contains("Missing"));
    status.written_at = 1_798_000_000.0;
    status.exit = Some(build!(Exit {
        reason: ExitReason::Killed,
        step: Some(6)
    }));
    assert_in_order(
        &page(&status),
        &[
            "Missing: the scopes, origins and blocks of step 6.",
            "Missing: a picture of memory over step 6.",
            "from the last status, of 2026-12-23 04:26:40 UTC",
            "Memory over step 3",
        ],
    );
}

#[test]
fn a_run_that_ctrl_c_ended_is_not_told_as_a_failure() {
    let mut status = out_of_memory_in_step_0();
    let (reason, message) = (ExitReason::Error, Some("KeyboardInterrupt".to_owned()));
    let exit = status.exit.as_mut().unwrap();
    (exit.reason, exit.message) = (reason, message);
    status.devices[0].failure.as_mut().unwrap().reason = reason;
    let text = words_of(&print("html -o -", &status.to_json()));
    assert!(
        text.starts_with("Ended: interrupted in forward blocks.2.attn"),
        "{text}"
    );
    assert!(
        text.contains("Peak 900 MiB") && !text.contains("up to the failure"),
        "{text}"
    );
}

#[test]
fn every_device_has_its_peak_and_its_picture() {
    let (mut status, mut evidence) = run();
    let (mut second, mut stored) = (status.devices[0].clone(), evidence.devices[0].clone());
    (second.device, stored.device) = (DeviceId::Cuda(1), DeviceId::Cuda(1));
    second.worst = Some(moment(900, 3, "second", Vec::new()));
    status.devices.push(second);
    evidence.devices.push(stored);
    assert_in_order(
        &words_of(&of_folder("html -o -", &status, &lines(&evidence)).out),
        &[
            "Memory over step 3",
            "On cuda:1",
            "Peak 900 MiB in forward second",
            "Memory over step 3",
        ],
    );
}

#[test]
fn every_rank_has_its_findings_with_their_holders() {
    let ranks = [0, 1].map(|rank| {
        let mut status = leaking();
        (status.rank, status.world_size, status.trainer) = (rank, 2, format!("t{rank}"));
        status.devices[0].findings[0].holder = Some(build!(holder::Holder {
            path: Some(format!("kept_{rank}")),
            source: Some("train.py:97".into()),
        }));
        status.to_json()
    });
    let files = [
        ("run/t0/status.json", &ranks[0][..]),
        ("run/t1/status.json", &ranks[1][..]),
    ];
    assert_in_order(
        &words_of(&report("html -o - run", &files).out),
        &[
            "Holder: kept_0 at train.py:97",
            "The other ranks",
            "Rank 1",
            "Holder: kept_1 at train.py:97",
            "Peak 900 MiB",
        ],
    );
}
