use crate::stage::{LOSS, Stage, assert_exact, finish_with_one_warning, problems, start};
use highwater_tests::{Prometheus, promtool_check_metrics};

const ODD_NAMES: [&str; 7] = [
    "say \"hello\"",
    "two\nlines\r",
    "back\\slash\\n\\",
    "🌊 水位",
    "\"} 1\nhighwater_steps_total{run=\"forged",
    "<script>alert(1)</script>",
    "tab\tand\u{1b}[31mescape",
];

/// A label spells out control characters.
fn as_label(name: &str) -> String {
    let spelt = [
        ('\n', r"\n"),
        ('\r', r"\r"),
        ('\t', r"\t"),
        ('\u{1b}', r"\u{1b}"),
    ];
    (spelt.iter()).fold(name.to_owned(), |name, (raw, text)| {
        name.replace(*raw, text)
    })
}

#[test]
fn guards_out_of_order_or_leaked_cost_one_warning() {
    let stage = Stage::new();
    let cases = [
        ("guards-out-of-order", "guard_order", "reverse order"),
        ("leaked-scope", "guard_order", "leak none"),
        ("leaked-step", "nested_step", "end each step"),
        ("leaked-between-steps", "scope_depth", "never dropped"),
    ];
    let trainers = cases.map(|(fault, ..)| start(stage.trainer(fault).arg(fault)));
    for (trainer, (fault, kind, cure)) in trainers.into_iter().zip(cases) {
        stage.advancing(fault);
        stage
            .exporter
            .scrape_when(kind, |scrape| problems(scrape, fault, kind) > 1.);
        assert_exact(&stage.advancing(fault), fault);
        finish_with_one_warning(trainer, cure);
        assert_eq!(stage.exit(fault)[0], "finished");
    }
    stage.end();
}

#[test]
fn a_million_scope_names_take_bounded_memory_and_series() {
    let stage = Stage::new();
    let mut command = stage.trainer("million");
    // Source lines take 30 MiB of this build's debug information, however many names there are.
    command.env("HIGHWATER_STACKS", "off");
    let trainer = start(command.arg("million-names"));
    stage.advancing("million");
    let scrape = stage.advancing("million");
    assert!(problems(&scrape, "million", "scope_names") > 980_000.);
    assert_eq!(
        scrape
            .select("scope_peak_bytes", &[("run", "million")])
            .len(),
        200
    );
    assert!(scrape.value("scopes_omitted", &[("run", "million")]) >= Some(100.));
    assert_exact(&scrape, "million");

    // Keeping every name would take several hundred. The set of Highwater's own blocks takes up to 16.
    let status = std::fs::read_to_string(format!("/proc/{}/status", trainer.pid())).unwrap();
    let peak = status
        .split_once("VmHWM:")
        .unwrap()
        .1
        .split_whitespace()
        .next();
    let peak_mib = peak.unwrap().parse::<u64>().unwrap() >> 10;
    assert!(peak_mib < 96, "{peak_mib} MiB");
    finish_with_one_warning(trainer, "scope names");
    stage.end();
}

#[test]
fn odd_names_stay_text() {
    let stage = Stage::new();
    let run = ODD_NAMES.concat();
    let mut trainer = start(stage.trainer(&run).arg("names").args(ODD_NAMES));
    let run = as_label(&run);
    let scrape = stage.advancing(&run);
    for name in ODD_NAMES.map(as_label) {
        let series = scrape.select("scope_peak_bytes", &[("run", &run), ("scope", &name)]);
        assert_eq!(series.len(), 1, "{name:?}");
    }
    assert_eq!(scrape.select("steps_total", &[]).len(), 2);
    assert_eq!(trainer.final_loss(), *LOSS);
    assert_eq!(trainer.stderr(), "");
    stage.end();
}

#[test]
#[ignore = "needs Prometheus; run tests/run"]
fn odd_names_reach_prometheus_unchanged() {
    let stage = Stage::new();
    let _trainer = start(stage.trainer("odd").arg("names").args(ODD_NAMES));
    promtool_check_metrics(&stage.advancing("odd").text);
    let prometheus = Prometheus::start(&[stage.exporter.address], &[]);
    prometheus.value(r#"highwater_steps_total{run="odd"}"#);
    let scopes = prometheus.get("/api/v1/label/scope/values", &[]);
    for name in ODD_NAMES {
        let name = as_label(name);
        assert!(
            scopes["data"]
                .as_array()
                .unwrap()
                .contains(&name.as_str().into()),
            "{name:?}: {scopes}"
        );
    }
    stage.end();
}

#[test]
fn each_bad_setting_is_named_and_its_default_is_used() {
    let stage = Stage::new();
    let nowhere = stage.node.path("file/run.jsonl");
    std::fs::write(stage.node.path("file"), "").unwrap();
    let cases = [
        ("RANK", "two", "setting"),
        ("LOCAL_RANK", "1.5", "setting"),
        ("WORLD_SIZE", "-1", "setting"),
        (
            "HIGHWATER_RECORD_STEPS",
            "99999999999999999999999",
            "setting",
        ),
        ("HIGHWATER_DISABLED", "maybe", "setting"),
        ("HIGHWATER_RECORD", nowhere.to_str().unwrap(), "recording"),
    ];
    let trainers = cases.map(|(name, value, _)| start(stage.trainer(name).env(name, value)));
    for (trainer, (name, _, kind)) in trainers.into_iter().zip(cases) {
        let scrape = stage.advancing(name);
        assert!(problems(&scrape, name, kind) >= 1., "{name}");
        assert_eq!(
            scrape.value("world_size", &[("run", name), ("rank", "0")]),
            Some(1.)
        );
        finish_with_one_warning(trainer, name);
    }
    stage.end();
}
