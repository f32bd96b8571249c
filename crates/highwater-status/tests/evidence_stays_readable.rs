//! The sample is version 1 of the evidence. It never changes: a new version gets a new sample.

use highwater_status::evidence::{Block, Event, Evidence, Trace, TraceKind};
use highwater_status::{Kind, ReadError, build, directory};
use std::fs;

const SAMPLE: &str = include_str!("samples/evidence-v1.jsonl");

fn read(text: &str) -> Result<Evidence, ReadError> {
    Evidence::from_json_lines(text.as_bytes())
}

fn typical(evidence: &Evidence) -> Option<&Trace> {
    evidence.devices.first()?.trace(TraceKind::Typical)
}

#[test]
fn the_sample_opens_whole_and_survives_being_written_again() {
    let evidence = read(SAMPLE).unwrap();
    let trace = typical(&evidence).unwrap();
    assert_eq!(trace.peak(), (1800, 4));
    let sizes: Vec<_> = trace
        .live_blocks(trace.moment)
        .map(|it| it.1.bytes)
        .collect();
    assert_eq!(sizes, [1000, 100, 300, 400]);
    let (_, last) = trace.live_blocks(usize::MAX).last().unwrap();
    assert_eq!((last.bytes, last.kind), (200, Some(Kind::Gradients)));

    let device = &evidence.devices[0];
    let refused = device.trace(TraceKind::Failed).unwrap().refused.unwrap();
    assert_eq!(evidence.path(refused.site), "block.attn");
    assert_eq!(
        evidence.sources[refused.source.unwrap() as usize],
        "model.py:40"
    );
    let site = &device.measurements.sites[0].bytes;
    assert_eq!(
        (device.scopes[0].retained, site.now(), site.high()),
        (300, 40, 90)
    );

    let again = evidence.to_json_lines(Evidence::MAX_BYTES).unwrap();
    assert_eq!(Evidence::from_json_lines(&again).unwrap(), evidence);
}

#[test]
fn a_file_opens_up_to_any_cut_after_its_first_line() {
    let whole = read(SAMPLE).unwrap();
    let (all, mut lengths) = (&typical(&whole).unwrap().events, Vec::new());
    for cut in SAMPLE.find('\n').unwrap()..SAMPLE.len() - 1 {
        let evidence = read(&SAMPLE[..cut]).unwrap();
        assert!(evidence.is_cut_short, "at {cut}");
        if let Some(trace) = typical(&evidence) {
            assert!(all.starts_with(&trace.events));
            lengths.push(trace.events.len());
        }
    }
    lengths.dedup();
    assert_eq!(lengths, [0, 6, 11]);
    assert!(matches!(read(&SAMPLE[..80]), Err(ReadError::CutOff)));
}

#[test]
fn each_bad_index_is_named() {
    for (good, bad, reason) in [
        (r#""parent":0"#, r#""parent":1"#, "no parent scope 1"),
        (
            r#""block","source":0"#,
            r#""block","source":2"#,
            "no source 2",
        ),
        (r#"{"scope":1,"#, r#"{"scope":2,"#, "no scope 2"),
        (r#"9000,"site":2"#, r#"9000,"site":9"#, "no site 9"),
        (r#""scope","site":2"#, r#""scope","site":7"#, "no site 7"),
        (r#""name":0"#, r#""name":1"#, "no name 1"),
        (
            r#""alive_at_start":2"#,
            r#""alive_at_start":6"#,
            "no block 5",
        ),
        (r#"{"free":3}"#, r#"{"free":5}"#, "no block 5"),
        (r#"{"free":2}"#, r#"{"free":3}"#, "block 3 are out of order"),
        (
            r#""bytes":400"#,
            r#""bytes":18446744073709551615"#,
            "larger than any memory",
        ),
        (
            r#"["cuda:0",{"kind":"failed""#,
            r#"["cpu",{"kind":"failed""#,
            "cpu is not described",
        ),
        (
            r#""kind":"failed""#,
            r#""kind":"typical""#,
            "two typical traces",
        ),
        (r#"{"free":3}"#, r#"{"free":-3}"#, "line 6"),
    ] {
        let error = read(&SAMPLE.replace(good, bad)).unwrap_err().to_string();
        assert!(error.contains(reason), "{bad}: {error}");
    }
}

#[test]
fn what_a_later_release_adds_costs_only_its_own_part() {
    let whole = read(SAMPLE).unwrap();
    let new_line = SAMPLE.replace(
        r#"{"events":[{"allocate":4}"#,
        "{\"holders\":[]}\n{\"events\":[{\"allocate\":4}",
    );
    assert_eq!(read(&new_line).unwrap(), whole);
    for (old, new) in [
        (r#"{"read":"#, r#"{"hop":"#),
        (r#""failed""#, r#""sampled""#),
    ] {
        let evidence = read(&SAMPLE.replace(old, new)).unwrap();
        assert_eq!(evidence.devices[0].traces, whole.devices[0].traces[1..]);
    }
    assert_eq!(
        read(&SAMPLE.replace("cuda:0", "tpu:0")).unwrap().devices,
        []
    );
    let newer = read(&SAMPLE.replace(r#""version":1"#, r#""version":2"#));
    assert!(matches!(newer, Err(ReadError::Newer { found: 2, .. })));
}

#[test]
fn a_large_trace_is_merged_or_left_out_to_fit() {
    let mut evidence = read(SAMPLE).unwrap();
    let count = 300_000;
    let worst = build!(Trace {
        kind: TraceKind::Worst,
        blocks: vec![build!(Block { bytes: 512 }); count as usize + 1],
        alive_at_start: count,
        events: vec![Event::Allocate(count), Event::Free(7)],
    });
    let peak = worst.peak();
    evidence.devices[0].traces.push(worst);
    let reread = |max_bytes| {
        let file = evidence.to_json_lines(max_bytes)?;
        assert!(file.len() as u64 <= max_bytes);
        Evidence::from_json_lines(&file).unwrap().devices.pop()
    };
    let device = reread(8 << 20).unwrap();
    let merged = device.trace(TraceKind::Worst).unwrap();
    assert_eq!((merged.peak(), merged.blocks.len()), (peak, 3));
    assert_eq!(merged.blocks[0].merged, count - 2);

    let without_typical = evidence.to_json_lines(8 << 20).unwrap().len() as u64 - 100;
    let device = reread(without_typical).unwrap();
    assert_eq!(
        (device.trace(TraceKind::Typical), device.traces_omitted),
        (None, 1)
    );
    assert_eq!(reread(100), None);
}

#[test]
fn a_folder_is_distrusted() {
    let folder = tempfile::tempdir().unwrap();
    let (path, other) = (
        folder.path().join("evidence.jsonl"),
        folder.path().join("other"),
    );
    let read = || directory::read_evidence(folder.path());
    fs::write(&path, SAMPLE).unwrap();
    assert_eq!(read().unwrap().trainer, "0a1b2c3d");

    fs::rename(&path, &other).unwrap();
    std::os::unix::fs::symlink(&other, &path).unwrap();
    assert!(matches!(read(), Err(ReadError::NotRegular)));
    fs::remove_file(&path).unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, &path, 0o600.into()).unwrap();
    assert!(matches!(read(), Err(ReadError::NotRegular)));
    fs::remove_file(&path).unwrap();

    let most = Evidence::MAX_BYTES as usize;
    let many_records = SAMPLE.replace(
        r#""sites":["#,
        &format!(r#""sites":[{}"#, "{},".repeat(most / 15)),
    );
    for too_much in [many_records, " ".repeat(most + 1)] {
        fs::write(&path, too_much).unwrap();
        assert!(matches!(read(), Err(ReadError::TooLarge { .. })));
    }
}
