//! Bugs that users of candle have reported.

use super::bug::{Bug, assert_explained};
use super::run::Run;
use highwater::status::FindingKind::*;

const BUGS: [Bug<&str>; 6] = [
    Bug {
        report: "https://github.com/huggingface/candle/issues/2079",
        program: "generation-from-variables",
        kind: Leak,
        line: "cache = Tensor::cat",
        cure: "hw::detached",
    },
    Bug {
        report: "https://github.com/huggingface/candle/issues/2277",
        program: "shadowed-tensor",
        kind: UntrackedWeights,
        line: "let scores = Tensor::ones",
        cure: "drop it",
    },
    Bug {
        report: "https://github.com/SceneWorks/SceneWorks/pull/2251",
        program: "cached-latents",
        kind: GraphKept,
        line: "latents.push",
        cure: "detach()",
    },
    Bug {
        report: "https://github.com/SceneWorks/SceneWorks/pull/893",
        program: "frozen-base",
        kind: UnusedGradients,
        line: "hw::backward(",
        cure: "hw::freeze",
    },
    Bug {
        report: "https://github.com/huggingface/candle/pull/1702",
        program: "statistics-are-variables",
        kind: Leak,
        line: "embeddings.push",
        cure: "detach()",
    },
    Bug {
        report: "https://github.com/CanReader/FastNN/issues/16",
        program: "mask-for-each-length",
        kind: Leak,
        line: "masks.insert",
        cure: "limit",
    },
];

pub fn reported_bugs_are_explained() {
    let run = |case: &&str, is_cured| Run::new(case, 24, is_cured).device().clone();
    assert_explained(
        &BUGS,
        ("reported.rs", include_str!("../../src/reported.rs")),
        run,
    );
}
