//! Runs each trainer as a process with its own environment, subscriber and standard error. That
//! process is a copy of this binary. It runs the same test, and exits inside its first `train`.

use highwater::{Phase, Tracker, phase, scope, step};
use highwater_otel::{Builder, FlushGuard};
use std::net::TcpListener;
use std::process::Command;
use std::time::{Duration, Instant};
use tracing::Level;
use tracing_subscriber::{filter::Targets, prelude::*};

pub type Done = Result<(), String>;

pub const ENDPOINT: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Runs `job` in a trainer, and returns its warnings. All of a test's calls must pass the same job.
pub fn train(variables: &[(&str, &str)], job: impl FnOnce(&Tracker, &FlushGuard)) -> Vec<String> {
    train_with(Builder::new().flush_timeout(PATIENCE), variables, job)
}

pub fn train_with(
    builder: Builder,
    variables: &[(&str, &str)],
    job: impl FnOnce(&Tracker, &FlushGuard),
) -> Vec<String> {
    if std::env::var_os("IS_TRAINER").is_some() {
        let (layer, guard) = builder.build();
        let foreign = highwater::scope_layer(Targets::new().with_target("a_model", Level::TRACE));
        tracing_subscriber::registry()
            .with(layer)
            .with(foreign)
            .init();
        let tracker = Tracker::builder().run_name("test").publish(false).build();
        let _attached = tracker.attach();
        job(&tracker, &guard);
        drop(guard);
        if std::env::var_os("STEPS_AFTER_THE_GUARD").is_some() {
            steps(3);
        }
        std::process::exit(42);
    }
    let output = Command::new(std::env::current_exe().unwrap())
        .args([
            std::thread::current().name().unwrap(),
            "--exact",
            "--nocapture",
        ])
        .env_clear()
        .env("IS_TRAINER", "1")
        .envs(variables.iter().copied())
        .output()
        .unwrap();
    let errors = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(42), "{errors}");
    eprint!("{errors}");
    errors.lines().map(str::to_owned).collect()
}

/// Runs steps that make three spans each, if their scope gets a span.
pub fn steps(count: usize) {
    for _ in 0..count {
        step(|| phase(Phase::Forward, || scope("attn", || Done::Ok(())))).unwrap();
    }
}

/// With these, each three spans are sent at once as one request, without a flush.
pub const EAGER: [(&str, &str); 2] = [
    ("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "3"),
    ("OTEL_BSP_SCHEDULE_DELAY", "3600000"),
];

/// Runs a step, and waits without a flush. Returns how many spans were exported and dropped.
pub fn fate_of_one_step(guard: &FlushGuard) -> (u64, u64) {
    steps(1);
    let began = Instant::now();
    while guard.exported() + guard.dropped() < 3 {
        assert!(began.elapsed() < PATIENCE);
        std::thread::sleep(Duration::from_millis(5));
    }
    (guard.exported(), guard.dropped())
}

/// Runs one step and flushes it. Returns the trainer's warnings.
pub fn one_step(variables: &[(&str, &str)]) -> Vec<String> {
    train_with(Builder::new().flush_timeout(PATIENCE), variables, |_, _| {
        steps(1)
    })
}

/// A port that takes connections and never answers, and its URL.
pub fn silent_collector() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    (listener, url)
}

#[track_caller]
pub fn assert_says(warnings: &[String], words: &[&str]) {
    let is_it = warnings.len() == 1 && words.iter().all(|word| warnings[0].contains(word));
    assert!(is_it, "not one warning with {words:?}: {warnings:#?}");
}
