//! On a GPU, each faulty trainer gets its finding with the right place, and its twin doesn't.

mod cases;

use cases::run::{MIB, Run, pair};
use highwater::status::{ExitReason, FindingKind, Origin};

const IS_GPU: bool = true;

cases::tests!(#[ignore = "needs a GPU and the CUDA toolkit; run tests/gpu"]);

#[test]
#[ignore = "needs a GPU and the CUDA toolkit; run tests/gpu"]
fn a_neighbour_that_fills_the_card_is_blamed() {
    let (neighbour, faulty, _) = pair("neighbour", 5, FindingKind::Neighbour);
    assert_eq!(
        faulty.status.exit.as_ref().unwrap().reason,
        ExitReason::OutOfMemory
    );
    assert!(neighbour.bytes > faulty.device().capacity.unwrap() / 10 * 8);
    assert!(faulty.stderr.contains(&neighbour.text));
}

/// What the events fall short of the mark is `unknown`, and what they exceed it by is taken off
/// `setup`. So with a `setup` of known size, both show.
#[test]
#[ignore = "needs a GPU and the CUDA toolkit; run tests/gpu"]
fn the_events_peak_is_the_pools_mark_to_the_byte() {
    let run = Run::new("untracked-base", 5, false);
    let (device, worst) = (run.device(), run.device().worst.as_ref().unwrap());
    assert_eq!(
        (device.probe.as_str(), worst.origins_estimated),
        ("cuda_pool", false)
    );
    for origins in [
        worst.origins,
        device.last_step.as_ref().unwrap().peak_origins,
    ] {
        let origins = origins.unwrap();
        assert_eq!(
            (origins[Origin::Unknown], origins[Origin::Setup]),
            (0, 4 * MIB)
        );
    }
}
