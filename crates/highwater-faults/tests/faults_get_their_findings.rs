//! On the CPU, each faulty trainer gets its finding with the right place, and its twin doesn't.

mod cases;

const IS_GPU: bool = false;

cases::tests!();
