//! On a GPU, the backward pass runs on a thread of the engine. No CPU build of libtorch does that,
//! so here the test plays libtorch's part.

use super::*;
use crate::ffi::{Library, Storage, Totals};
use crate::flow::ffi::{Follower, RawOperand};
use crate::{Backward, Call, Step};
use highwater::status::{ExitReason, FindingKind};
use highwater::{DeviceId, Phase, Tracker, enter_phase, enter_scope, enter_step};
use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::num::NonZeroU64;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;

const GPU: Device = Device(0);
const FORWARD_THREAD: u64 = 1;
static NEXT_NUMBER: AtomicU64 = AtomicU64::new(0);

macro_rules! returning {
    (($($argument:ty),*) -> $result:ty, $value:expr) => {{
        extern "C" fn fake($(_: $argument),*) -> $result {
            $value
        }
        fake
    }};
}

static FAKE: Shim = Shim {
    start_listening: returning!((&Listener) -> bool, true),
    resume_in_child: returning!(() -> (), ()),
    started_gpus: returning!(() -> i32, 1),
    listen_to_cuda: returning!(() -> bool, true),
    cuda_totals: returning!((Device, &mut Totals) -> bool, true),
    cuda_fraction: returning!((Device, &mut f64) -> bool, true),
    is_benchmarking: returning!(() -> bool, false),
    cuda_library: this_program,
    blocks_of: returning!((TensorRef<'_>, &mut [Storage; 3]) -> (), ()),
    implementation_of: returning!((*const c_void) -> *const c_void, std::ptr::null()),
    next_number: returning!(() -> u64, NEXT_NUMBER.load(Relaxed)),
    this_thread: returning!(() -> u64, FORWARD_THREAD),
    is_grad_enabled: returning!(() -> bool, true),
    requires_grad: returning!((TensorRef<'_>) -> bool, false),
    view_for_zeros: returning!((bool) -> bool, false),
    follow_passes: returning!((bool, bool) -> (), ()),
    hook_gradient: returning!((TensorRef<'_>) -> (), ()),
    add_witness: returning!(() -> Option<NonZeroU64>, NonZeroU64::new(NEXT_NUMBER.load(Relaxed))),
    pinned_bytes: returning!((&mut i64) -> bool, false),
    follow_operations: returning!((Option<&'static Follower>) -> (), ()),
    operand_of: returning!((TensorRef<'_>, &mut MaybeUninit<RawOperand>) -> bool, false),
    node_bytes: 500,
};

#[allow(unsafe_code)]
extern "C" fn this_program(library: &mut Library) -> bool {
    // SAFETY: zeros are valid for the struct, which the call only fills in.
    let base = unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(this_program as *const c_void, &mut found);
        found.dli_fbase
    };
    (library.path, library.base) = (c"/proc/self/exe".as_ptr(), base.addr() as u64);
    true
}

/// Allocates under the name of `at::cuda::getCurrentCUDABlasHandle`.
#[allow(unsafe_code)]
#[unsafe(export_name = "_ZN2at4cuda24getCurrentCUDABlasHandleEv")]
#[inline(never)]
fn allocate_workspace(address: u64, bytes: u64) {
    allocated(GPU, Pool::default(), address, bytes);
    // This keeps the call from becoming a jump.
    std::hint::black_box(());
}

/// Runs two layers of one operation each, and returns the operations' numbers.
fn forward() -> [i64; 2] {
    ["up", "down"].map(|name| {
        let scope = enter_scope(name);
        let _call = Call::of(&scope);
        NEXT_NUMBER.fetch_add(1, Relaxed).cast_signed()
    })
}

fn on_the_engines_thread(pass: impl FnOnce() + Send + 'static) -> Backward {
    let backward = Backward::begin();
    thread::spawn(pass).join().unwrap();
    backward
}

#[test]
fn the_engines_thread_works_and_fails_in_the_scopes_of_the_forward_pass() {
    let tracker = Tracker::builder().publish(false).build();
    let _attached = tracker.attach();
    install(&FAKE);
    allocated(GPU, Pool::default(), 1, 1000);

    {
        let (step, inside) = (enter_step(), Step::begin());
        let [up, down] = forward();
        let phase = enter_phase(Phase::Backward);
        on_the_engines_thread(move || {
            for (number, bytes) in [(down, 30), (up, 500)] {
                assert_eq!(operation_begins(FORWARD_THREAD, number), number == down);
                allocated(GPU, Pool::default(), 2, bytes);
                freed(GPU, Pool::default(), 2, bytes);
            }
            thread_leaves(false);
        });
        drop((phase, inside, step));
    }
    let gpu = tracker.status().devices.remove(0);
    assert_eq!(gpu.device, DeviceId::Cuda(0));
    let rows = ["up", "down"].map(|name| gpu.scope(name, Phase::Backward).unwrap());
    assert_eq!(rows.map(|row| row.growth), [500, 30]);
    let worst = gpu.worst.unwrap();
    assert_eq!(worst.allocated, 1500);
    assert_eq!(worst.location.scope, "up");

    // The fake never frees a graph, so they pile up on the host while the GPU is the main device.
    for _ in 0..40 {
        let (_step, _inside) = (enter_step(), Step::begin());
        let [_, down] = forward();
        let _phase = enter_phase(Phase::Backward);
        on_the_engines_thread(move || {
            operation_begins(FORWARD_THREAD, down);
            thread_leaves(false);
        });
    }
    let leak = tracker.status().devices.remove(1).findings.remove(0);
    assert_eq!(
        (leak.kind, leak.bytes_per_step),
        (FindingKind::Leak, Some(500))
    );
    assert_eq!(leak.scope.as_deref(), Some("(autograd graph)"));

    // Of three blocks of one size, one is a tensor, and one is a workspace that is freed at once.
    let bytes = 32 << 20;
    allocated(GPU, Pool::default(), 3, bytes);
    allocate_workspace(4, bytes);
    allocate_workspace(5, bytes);
    freed(GPU, Pool::default(), 5, bytes);
    crate::find_gpus();
    let named = tracker.status().devices.remove(0).named;
    let named = Vec::from_iter(named.iter().map(|it| (it.name.as_str(), it.bytes)));
    assert_eq!(named, [("cuBLAS workspaces", bytes)]);

    let error = "CUDA out of memory. Tried to allocate 9.00 GiB";
    // A step without its `Step` is never quiet.
    let (step, [up, _], phase) = (enter_step(), forward(), enter_phase(Phase::Backward));
    let pass = on_the_engines_thread(move || {
        assert!(operation_begins(FORWARD_THREAD, up));
        refused(GPU, (9 << 30) + 256);
        thread_leaves(true);
    });
    pass.fail();
    phase.fail(&error);
    step.fail(&error);
    let oom = tracker.status().devices.remove(0).last_oom.unwrap();
    assert_eq!(oom.location.scope, "up");
    assert_eq!(oom.requested_bytes, Some((9 << 30) + 256));

    let (step, inside) = (enter_step(), Step::begin());
    let [_, down] = forward();
    let phase = enter_phase(Phase::Backward);
    let pass = on_the_engines_thread(move || {
        operation_found(FORWARD_THREAD, down.cast_unsigned());
        refused(GPU, (9 << 30) + 512);
    });
    pass.fail();
    phase.fail(&error);
    drop(inside);
    step.fail(&error);
    tracker.fail(&error);
    let status = tracker.status();
    let exit = status.exit.unwrap();
    assert_eq!(exit.reason, ExitReason::OutOfMemory);
    assert_eq!(exit.requested_bytes, Some((9 << 30) + 512));
    assert_eq!(exit.location.unwrap().scope, "down");
    assert_eq!(status.devices[0].ooms, 2);
}
