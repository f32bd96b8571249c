//! GPT-2 small on a real GPU: the hooks, the dry run and offloaded training.

#[cfg(feature = "cuda")]
mod gpu;

#[cfg(not(feature = "cuda"))]
#[test]
#[ignore = "needs a GPU and the CUDA toolkit; run tests/gpu"]
fn all_tests_of_the_cuda_feature() {
    panic!("these tests were left out of the build: put nvcc on the PATH, and run tests/gpu");
}
