//! As `ranks_match_a_plain_model`, in GPU and pinned memory: the pool's reading is the sum of the
//! ranks' device totals, to the byte.

mod model;

use highwater_chunk::Memory;

#[test]
#[ignore = "needs a GPU; run tests/gpu"]
fn in_gpu_and_pinned_memory() {
    let _keeps_the_context = Memory::cuda(0).expect("this test needs a GPU");
    for seed in 0..24 {
        model::check(seed, 100, || Memory::cuda(0).unwrap());
    }
}
