//! On the CPU, what `plan` and `fit` predict for real candle trainers comes true.

mod predictions;

use candle_core::Device;
use highwater_demo::Config;
use predictions::SmallDevice;
use predictions::trainer::Model;
use std::alloc::{GlobalAlloc, Layout, System};
use std::process::Command;
use std::sync::atomic::{AtomicIsize, Ordering::Relaxed};

const LIMIT: &str = "PREDICTIONS_LIMIT";

highwater::count_allocations!(Limited);

/// Refuses tensors beyond a limit, as a full GPU does.
struct Limited;

static LEFT: AtomicIsize = AtomicIsize::new(isize::MAX);

fn tensor_bytes(layout: Layout) -> isize {
    let is_tensor = layout.align() == size_of::<f32>() && layout.size() >= 1024;
    if is_tensor { layout.size() as isize } else { 0 }
}

#[allow(unsafe_code)]
// SAFETY: each call goes to the system's allocator unchanged, or fails.
unsafe impl GlobalAlloc for Limited {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let bytes = tensor_bytes(layout);
        match LEFT.fetch_update(Relaxed, Relaxed, |left| {
            (left >= bytes).then_some(left - bytes)
        }) {
            // SAFETY: the caller's promises hold for this allocator too.
            Ok(_) => unsafe { System.alloc(layout) },
            Err(_) => std::ptr::null_mut(),
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        LEFT.fetch_add(tensor_bytes(layout), Relaxed);
        // SAFETY: the block came from the system's allocator, with this layout.
        unsafe { System.dealloc(block, layout) }
    }
}

struct Capacity(isize);

impl SmallDevice for Capacity {
    fn flags(&self) -> String {
        format!("--capacity {}", self.0)
    }

    fn confine(&self, trainer: &mut Command) {
        trainer.env(LIMIT, self.0.to_string());
    }
}

fn check(model: Model, capacity: isize) {
    if let Ok(limit) = std::env::var(LIMIT) {
        LEFT.fetch_sub(isize::MAX - limit.parse::<isize>().unwrap(), Relaxed);
    }
    model.train_if_asked(|| Device::Cpu);
    predictions::check(4, || Capacity(capacity));
}

/// At a batch of 4, some activations are exactly as large as weights.
#[test]
fn for_a_gpt() {
    check(Model::Gpt(Config::TINY, 16), 40 << 20);
}

#[test]
fn for_a_denoiser() {
    check(Model::Denoiser(16, 12), 48 << 20);
}
