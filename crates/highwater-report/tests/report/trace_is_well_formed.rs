use crate::*;
use std::collections::HashMap;

/// Pairs each end with its beginning, as a viewer does: the name, and the end's arguments.
pub fn slices(trace: &Value) -> Vec<(&str, &Value)> {
    let mut tracks = HashMap::<_, (f64, Vec<&str>)>::new();
    let mut slices = Vec::new();
    for event in trace["traceEvents"].as_array().unwrap() {
        let (now, open) = tracks.entry(event["tid"].as_u64()).or_default();
        match event["ph"].as_str().unwrap() {
            "B" => open.push(event["name"].as_str().unwrap()),
            "E" => slices.push((open.pop().expect("a beginning"), &event["args"])),
            _ => continue,
        }
        let ts = event["ts"].as_f64().unwrap();
        assert!(ts >= *now, "time runs backwards at {event}");
        *now = ts;
    }
    slices
}

fn highest(trace: &Value, counter: &str) -> Option<u64> {
    let events = trace["traceEvents"].as_array().unwrap().iter();
    let points = events.filter(|event| event["ph"] == "C" && event["name"] == counter);
    points
        .filter_map(|event| event["args"]["bytes"].as_u64())
        .max()
}

#[test]
fn a_recording_gives_slices_and_counters() {
    let trace = json("perfetto -o -", &clean());
    let slices = slices(&trace);
    let named = |name| slices.iter().filter(move |slice| slice.0 == name);
    assert_eq!(named("step 4").count(), 1);
    assert_eq!(named("backward blocks.3.attn").count(), 5);
    assert_eq!(named("chunk.move").count(), 80);
    assert_eq!(named("hold on the host").count(), 40);
    assert_eq!(
        named("optimizer").next().unwrap().1["memory.peak_bytes"],
        336 * MIB
    );
    for (counter, mib) in [
        ("peak", 336),
        ("allocated", 256),
        ("model data", 160),
        ("non-model data", 96),
        ("chunks on the device", 32),
    ] {
        assert_eq!(highest(&trace, counter), Some(mib * MIB), "{counter}");
    }
}

#[test]
fn a_status_gives_its_recent_steps() {
    let trace = json("perfetto -o -", &dead("attn").to_json());
    assert_eq!(slices(&trace).len(), 6);
    assert_eq!(highest(&trace, "peak"), Some(400 * MIB));
}

#[test]
fn work_outside_steps_origins_and_findings_are_in_the_trace() {
    let file = record(|t| {
        t.origin = Some(Origin::Setup);
        t.scope("load", |t| t.temporary(70 * MIB));
        runs::write_account(t, &runs::leaking());
    });
    let trace = json("perfetto -o -", &file);
    assert_eq!(slices(&trace)[0].0, "load");
    assert_eq!(highest(&trace, "peak by origin: setup"), Some(70 * MIB));
    assert_eq!(highest(&trace, "peak by origin: eval"), None);
    for file in [file, runs::leaking().to_json()] {
        let marks = [
            "peak of the run: 900 MiB in forward long, step 300",
            "tokens=4096",
            "finding: leak",
        ];
        assert_has(&print("perfetto -o -", &file), &marks);
    }
}
