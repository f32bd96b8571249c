use crate::*;
use highwater_report::live::{Gpu, Node, page};

pub const NAME: &str = "<script>\"'&\\\n\r\t\0\x1b[2J\u{9b}\u{202e}🔥</script></title>";
const SHOWN: &str = r#"<script>"'&\\n\r\t\u{0}\u{1b}[2J\u{9b}\u{202e}🔥</script></title>"#;

pub fn recording() -> Vec<u8> {
    let mut file = Vec::new();
    let mut t = Trainer::new(&mut file, NAME);
    t.step(|t| {
        t.scope(NAME, |t| {
            t.chunk(
                recording::ChunkOp::Move,
                0,
                NAME,
                ChunkState::Hold,
                Place::Device,
            );
            t.allocate(MIB);
            t.run_out_of_memory();
        })
    });
    t.end();
    file
}

#[track_caller]
fn assert_no_controls(text: &str) {
    let found = text
        .chars()
        .find(|&c| (c.is_control() && c != '\n') || c == '\u{202e}');
    assert_eq!(found, None);
    assert!(!text.contains("\\\n"), "a name broke a line");
}

#[track_caller]
fn assert_inert(page: &str, own_scripts: usize) {
    assert_no_controls(page);
    assert_has(page, &["&lt;script&gt;&quot;", "🔥&lt;/script&gt;"]);
    assert_eq!(page.matches("<script").count(), own_scripts);
    assert_eq!(
        page.matches("<title>").count(),
        page.matches("</title>").count()
    );
}

#[test]
fn in_every_output_of_the_command() {
    let old = clean();
    for file in [recording(), dead(NAME).to_json()] {
        let diff = report("diff old new", &[("old", &old), ("new", &file)]).out;
        for text in [print("show", &file), diff] {
            assert_no_controls(&text);
            assert_has(&text, &[SHOWN]);
        }
        assert_inert(&print("html -o -", &file), 0);
        let summary = json("show --json", &file);
        assert_eq!([&summary["run"], &summary["scopes"][0]["scope"]], [NAME; 2]);
        assert_eq!(
            json("perfetto -o -", &file)["traceEvents"][0]["args"]["name"],
            SHOWN
        );
    }
}

/// A status in which the findings, tags, sources and notes all have the name.
pub fn status_with_details() -> Status {
    let mut status = runs::out_of_memory_in_step_0();
    let device = &mut status.devices[0];
    let name = || Some(NAME.to_owned());
    device.notes = vec![NAME.into()];
    device.findings = vec![build!(Finding {
        text: NAME.into(),
        cure: NAME.into(),
        source: name()
    })];
    let failure = device.failure.as_mut().unwrap();
    failure.source = name();
    failure.moment.tags = [(NAME.into(), NAME.into())].into();
    failure.moment.model[Kind::Other] = MIB;
    failure.moment.named = vec![build!(NamedBytes {
        name: NAME.into(),
        bytes: MIB
    })];
    failure.moment.blocks = vec![build!(Block {
        bytes: 100 * MIB,
        source: name(),
        tensor: name()
    })];
    failure
        .moment
        .scopes
        .iter_mut()
        .for_each(|row| row.source = name());
    status
}

#[test]
fn in_findings_tags_and_sources() {
    let status = status_with_details();
    let file = status.to_json();
    let checked = report("check run --deny leak", &[("run", &file)]).out;
    for text in [print("show", &file), checked] {
        assert_no_controls(&text);
        assert_has(&text, &[SHOWN]);
    }
    assert_inert(&print("html -o -", &file), 0);
    assert_inert(&page(&Node::new(0.0).trainers([&status])), 1);
    assert_eq!(json("show --json", &file)["findings"][0]["source"], NAME);
}

#[test]
fn in_error_messages() {
    let file = format!(
        r#"{{"format":"highwater-status","version":1,"steps":{}}}"#,
        Value::from(NAME)
    );
    let outcome = report("show a\x1bb", &[("a\x1bb", file.as_bytes())]);
    assert_has(&outcome.err, &[r"a\u{1b}b: it is damaged"]);
    assert_no_controls(&outcome.err);
}

#[test]
fn on_the_live_page() {
    let statuses = [status(NAME), status(NAME), dead(NAME)];
    let gpus = [Gpu::new(NAME, NAME), Gpu::new("GPU-1", NAME)];
    assert_inert(
        &page(&Node::new(0.0).trainers(&statuses).gpus(gpus).notice(NAME)),
        1,
    );
}
