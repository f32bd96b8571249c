//! The counter from which candle numbers its tensors. A tensor's number tells when it was made.

use candle_core::{DType, Device, TensorId, Var};
use highwater::adapter::uncounted;
use std::hash::{Hash, Hasher};

/// The number in a `TensorId`, which gives it only to a hasher.
#[inline]
pub(crate) fn number(id: TensorId) -> u64 {
    struct Capture(usize);

    impl Hasher for Capture {
        fn finish(&self) -> u64 {
            self.0 as u64
        }

        fn write(&mut self, _: &[u8]) {}

        fn write_usize(&mut self, number: usize) {
            self.0 = number;
        }
    }

    let mut capture = Capture(0);
    id.hash(&mut capture);
    capture.finish()
}

/// Takes the counter's next number. A view of a scalar is the cheapest tensor to make.
pub(crate) fn now() -> u64 {
    thread_local! {
        static SCALAR: Option<Var> = uncounted(|| Var::zeros((), DType::U8, &Device::Cpu).ok());
    }
    let view = |scalar: &Option<Var>| Some(number(scalar.as_ref()?.detach().id()));
    uncounted(|| SCALAR.try_with(view))
        .ok()
        .flatten()
        .unwrap_or(0)
}
