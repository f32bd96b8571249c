//! Bugs that users of tch have reported, each with its cured twin.

#[path = "../../../highwater-faults/tests/cases/bug.rs"]
mod bug;
mod programs;

use bug::{Bug, assert_explained};
use highwater::Tracker;
use highwater::status::FindingKind::*;
use tch::TchError;

highwater::count_allocations!();

type Program = fn(bool) -> Result<(), TchError>;

const BUGS: [Bug<Program>; 2] = [
    Bug {
        report: "https://github.com/LaurentMazare/tch-rs/issues/76",
        program: programs::weight_decay_with_gradients,
        kind: Leak,
        line: "weight.grad()",
        cure: "detach()",
    },
    Bug {
        report: "https://github.com/cpcdoy/rust-sbert/pull/7",
        program: programs::embeddings_with_gradients,
        kind: GraphKept,
        line: "embeddings.push",
        cure: "no_grad",
    },
];

#[test]
fn on_the_host() {
    let run = |program: &Program, is_cured| {
        let tracker = Tracker::builder().publish(false).build();
        let job = || {
            highwater_tch::install();
            program(is_cured)
        };
        tracker.run(job).unwrap();
        tracker.status().devices.remove(0)
    };
    assert_explained(&BUGS, ("programs.rs", include_str!("programs.rs")), run);
}
