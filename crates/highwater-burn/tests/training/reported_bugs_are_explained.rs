//! Bugs that users of burn have reported, each with its cured twin.

#[path = "../../../highwater-faults/tests/cases/bug.rs"]
mod bug;
mod programs;

use crate::{Job, in_child, turn};
use bug::{Bug, assert_explained};
use burn::prelude::*;
use highwater::status::FindingKind::*;

const BUGS: [Bug<fn(bool)>; 4] = [
    Bug {
        report: "https://github.com/tracel-ai/burn/issues/2743",
        program: programs::acting_on_the_trained_model,
        kind: GraphKept,
        line: "actor.forward",
        cure: "valid()",
    },
    Bug {
        report: "https://github.com/tracel-ai/burn/issues/4339",
        program: programs::forward_passes_alone,
        kind: Leak,
        line: "let output = ",
        cure: "valid()",
    },
    Bug {
        report: "https://github.com/tracel-ai/burn/issues/3926",
        program: programs::detached_losses,
        kind: Leak,
        line: "let loss = ",
        cure: "valid()",
    },
    Bug {
        report: "https://github.com/tracel-ai/burn/issues/4970",
        program: programs::visits_of_the_weights,
        kind: Leak,
        line: "model.visit(",
        cure: "valid()",
    },
];

#[test]
fn on_flex() {
    let run = |program: &fn(bool), is_cured| {
        // burn frees the graphs that nothing refers to only in a backward pass.
        Tensor::<1>::ones([1], &crate::model::flex())
            .require_grad()
            .sum()
            .backward();
        let (_turn, job) = (turn(), Job::start());
        job.tracker.run(|| program(is_cured));
        job.device()
    };
    let text = include_str!("reported_bugs_are_explained/programs.rs");
    // What these programs leave in burn would be freed during other tests.
    let output = in_child(|| assert_explained(&BUGS, ("programs.rs", text), run));
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
}
