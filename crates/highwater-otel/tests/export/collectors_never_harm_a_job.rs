use crate::receiver::Receiver;
use crate::trainer::{
    EAGER, ENDPOINT, PATIENCE, assert_says, fate_of_one_step, silent_collector, steps, train,
    train_with,
};
use highwater::{enter_scope, enter_step};
use highwater_otel::Builder;
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTracePartialSuccess, ExportTraceServiceResponse,
};
use prost::Message;
use std::time::Duration;

#[test]
fn a_silent_collector_holds_up_neither_steps_nor_the_exit() {
    let (_collector, url) = silent_collector();
    let variables = [(ENDPOINT, &*url), ("OTEL_EXPORTER_OTLP_TIMEOUT", "0")];
    let builder = Builder::new().queue_size(64).every(1);
    let builder = builder.flush_timeout(Duration::from_millis(100));
    let warnings = train_with(builder, &variables, |_, guard| {
        steps(1000);
        assert!(!guard.flush());
        // The queue's, and those of the request that hangs, aren't lost yet.
        assert!((3000 - 64 - 32..=3000 - 56).contains(&guard.dropped()));
    });
    assert_says(&warnings[..1], &["were dropped", "OTEL_BSP_MAX_QUEUE_SIZE"]);
    assert_says(&warnings[1..], &["the last", "didn't take them"]);
}

#[test]
fn a_collector_that_hangs_up_costs_one_warning_and_a_count() {
    let (collector, url) = silent_collector();
    std::thread::spawn(move || collector.incoming().for_each(drop));
    let url = url.replace("//", "//user:secret@");
    let warnings = train(&[(ENDPOINT, &url)], |tracker, guard| {
        for round in 1..=2 {
            steps(2);
            assert!(guard.flush());
            assert_eq!((guard.exported(), guard.dropped()), (0, 6 * round));
        }
        assert!(tracker.status().problems["otlp_export"] >= 2);
    });
    assert_says(&warnings, &["http://127.0.0.1:", "/v1/traces", ENDPOINT]);
    assert!(!warnings[0].contains("secret"));
}

#[test]
fn a_full_queue_still_takes_the_step() {
    let receiver = Receiver::start();
    receiver
        .log()
        .answers
        .push_back(("503 Busy\r\nretry-after: 200", vec![]));
    let builder = Builder::new().queue_size(16).flush_timeout(PATIENCE);
    let variables = [
        (ENDPOINT, &*receiver.url()),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "0"),
    ];
    let warnings = train_with(builder, &variables, |_, guard| {
        let step = enter_step();
        (0..100).for_each(|_| drop(enter_scope("attn")));
        drop(step);
        assert!(guard.flush());
        assert_eq!(guard.exported() + guard.dropped(), 101);
    });
    assert!(
        warnings
            .iter()
            .any(|line| line.contains("OTEL_BSP_MAX_QUEUE_SIZE"))
    );
    assert_eq!(receiver.spans().last().unwrap().raw.name, "step");
}

#[test]
fn a_busy_collector_is_asked_again_when_it_said() {
    let receiver = Receiver::start();
    let answers = ["503 Busy", "429 Slow down\r\nretry-after: 1"];
    receiver
        .log()
        .answers
        .extend(answers.map(|status| (status, vec![])));
    let variables = [
        (ENDPOINT, &*receiver.url()),
        EAGER[0],
        EAGER[1],
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "60000"),
    ];
    let warnings = train(&variables, |_, guard| {
        assert_eq!(fate_of_one_step(guard), (3, 0))
    });
    let log = receiver.log();
    assert_eq!(
        (log.requests.len(), log.spans.len(), warnings.len()),
        (3, 3, 0)
    );
    assert!(log.requests[2].at - log.requests[1].at >= Duration::from_secs(1));
}

#[test]
fn a_pause_as_long_as_the_timeout_is_waited_out_and_the_spans_are_then_sent() {
    let receiver = Receiver::start();
    let answer = ("429 Too Many Requests\r\nretry-after: 10", vec![]);
    receiver.log().answers.push_back(answer);
    let variables = [(ENDPOINT, &*receiver.url()), EAGER[0], EAGER[1]];
    let warnings = train(&variables, |_, guard| {
        assert_eq!(fate_of_one_step(guard), (3, 0))
    });
    let log = receiver.log();
    assert_eq!(
        (log.requests.len(), log.spans.len(), warnings.len()),
        (2, 3, 0)
    );
    assert!(log.requests[1].at - log.requests[0].at >= Duration::from_secs(10));
}

#[test]
fn a_flush_ends_a_long_pause_and_sends_each_span_once() {
    let receiver = Receiver::start();
    let answer = ("503 Busy\r\nretry-after: 200", vec![]);
    receiver.log().answers.push_back(answer);
    let variables = [(ENDPOINT, &*receiver.url()), EAGER[0], EAGER[1]];
    // The library's longest pause is 30 seconds, so this flush can't succeed by waiting.
    let builder = Builder::new().flush_timeout(Duration::from_secs(20));
    let warnings = train_with(builder, &variables, |_, guard| {
        steps(1);
        std::thread::sleep(Duration::from_secs(3));
        assert!(guard.flush());
    });
    assert_eq!((receiver.spans().len(), warnings.len()), (3, 0));
}

#[test]
fn a_flush_waits_out_a_pause_that_fits_in_its_time() {
    let receiver = Receiver::start();
    let answer = ("429 Too Many Requests\r\nretry-after: 1", vec![]);
    receiver.log().answers.push_back(answer);
    let warnings = train(&[(ENDPOINT, &receiver.url()), EAGER[1]], |_, _| steps(1));
    let log = receiver.log();
    assert_eq!((log.spans.len(), warnings.len()), (3, 0));
    assert!(log.requests[1].at - log.requests[0].at >= Duration::from_secs(1));
}

#[test]
fn the_export_works_inside_a_trainers_own_tokio_runtime() {
    let receiver = Receiver::start();
    let runtime = tokio::runtime::Builder::new_current_thread().build();
    let warnings = runtime
        .unwrap()
        .block_on(async { train(&[(ENDPOINT, &receiver.url())], |_, _| steps(1)) });
    assert_eq!((receiver.spans().len(), warnings.len()), (3, 0));
}

#[test]
fn a_refusal_is_final_and_names_its_cure() {
    for (status, body, words) in [
        ("400 Bad Request", "", ["400", "collector's log"]),
        (
            "401 Unauthorized",
            "",
            ["401", "OTEL_EXPORTER_OTLP_HEADERS"],
        ),
        ("307 Moved\r\nlocation: /other", "", ["307", ENDPOINT]),
        ("200 OK", "<html>Sign in</html>", ["not OTLP", ENDPOINT]),
    ] {
        let receiver = Receiver::start();
        receiver.log().answers.push_back((status, body.into()));
        let variables = [(ENDPOINT, &*receiver.url()), EAGER[0], EAGER[1]];
        let warnings = train(&variables, |_, guard| {
            assert_eq!(fate_of_one_step(guard), (0, 3))
        });
        assert_says(&warnings, &words);
        assert_eq!(receiver.log().requests.len(), 1);
    }
}

#[test]
fn a_partial_success_is_counted_and_its_message_passed_on() {
    for rejected_spans in [0, 2] {
        let receiver = Receiver::start();
        let partial_success = Some(ExportTracePartialSuccess {
            rejected_spans,
            error_message: "mind the quota".into(),
        });
        let answer = ExportTraceServiceResponse { partial_success }.encode_to_vec();
        receiver.log().answers.push_back(("200 OK", answer));
        let (url, rejected) = (receiver.url(), rejected_spans.to_string());
        let variables = [
            (ENDPOINT, &*url),
            EAGER[0],
            EAGER[1],
            ("REJECTED", &rejected),
        ];
        let warnings = train(&variables, |_, guard| {
            let rejected: u64 = std::env::var("REJECTED").unwrap().parse().unwrap();
            assert_eq!(fate_of_one_step(guard), (3 - rejected, rejected));
        });
        assert_says(&warnings, &["mind the quota"]);
    }
}

#[test]
fn a_guard_that_is_dropped_early_costs_one_warning() {
    let receiver = Receiver::start();
    let variables = [(ENDPOINT, &*receiver.url()), ("STEPS_AFTER_THE_GUARD", "1")];
    assert_says(&train(&variables, |_, _| {}), &["`FlushGuard`", "keep it"]);
}
