//! Walks the calling thread's stack, in programs with or without frame pointers.
//!
//! The system's unwinder interprets the unwind tables again for every frame, which is too slow for
//! thousands of allocations in each step. This one asks [`rule`] for a cached summary of them.
//! The crate `framehop` does the same, but its cache of 509 rules is too small: a walk of 25 frames
//! takes it 1.6 µs, and this one 0.15 µs.
//!
//! Every read is checked to lie in the live part of the thread's stack. A wrong rule, such as one
//! that was cached for a library that has since been unloaded, can therefore spoil a stack but
//! can't crash the program.
#![allow(unsafe_code)]

mod rule;

use rule::Rule;
use std::arch::naked_asm;
use std::cell::Cell;
use std::mem::MaybeUninit;
use std::ops::Range;

/// On aarch64, the upper bits of a saved return address may hold a signature.
const ADDRESS_MASK: usize = if cfg!(target_arch = "aarch64") {
    (1 << 48) - 1
} else {
    usize::MAX
};

/// The registers that are needed to find a frame's caller.
#[derive(Default)]
#[repr(C)]
struct Registers {
    instruction: usize,
    stack: usize,
    frame: usize,
}

/// Fills `frames` with return addresses, innermost first, and returns their number. The first one
/// lies in the function that called this one.
#[inline(never)]
pub(super) fn walk(frames: &mut [usize]) -> usize {
    let mut registers = Registers::default();
    read_registers(&mut registers);
    let stack = thread_stack();
    if !stack.contains(&registers.stack) {
        return 0;
    }
    let live = registers.stack..stack.end;
    let mut count = 0;
    while count < frames.len()
        && let Some(caller) = caller_of(&registers, &live)
    {
        frames[count] = caller.instruction;
        count += 1;
        registers = caller;
    }
    count
}

#[inline(always)]
fn caller_of(callee: &Registers, live: &Range<usize>) -> Option<Registers> {
    let rule = Rule::at(callee.instruction)?;
    let base = if rule.is_relative_to_frame_pointer() {
        callee.frame
    } else {
        callee.stack
    };
    let stack = base.wrapping_add(rule.frame_size());
    if stack <= callee.stack || stack > live.end {
        return None;
    }
    let read = |depth: usize| {
        let address = stack.wrapping_sub(depth);
        let is_live = live.start <= address && address < stack && address.is_multiple_of(8);
        // SAFETY: the address is aligned and lies in the mapped part of this thread's stack.
        is_live.then(|| unsafe { (address as *const usize).read_volatile() })
    };
    let instruction = read(rule.return_address_depth())? & ADDRESS_MASK;
    let frame = match rule.frame_pointer_depth() {
        0 => callee.frame,
        depth => read(depth)?,
    };
    (instruction != 0).then_some(Registers {
        instruction,
        stack,
        frame,
    })
}

/// Stores the registers as the caller will find them when this returns.
// SAFETY: the code follows the C calling convention, and writes only the three fields.
#[unsafe(naked)]
extern "C" fn read_registers(registers: &mut Registers) {
    #[cfg(target_arch = "x86_64")]
    naked_asm!(
        "mov rax, [rsp]",
        "mov [rdi], rax",
        "lea rax, [rsp + 8]",
        "mov [rdi + 8], rax",
        "mov [rdi + 16], rbp",
        "ret",
    );
    #[cfg(target_arch = "aarch64")]
    naked_asm!(
        "mov x1, sp",
        "stp x30, x1, [x0]",
        "str x29, [x0, 16]",
        "ret"
    );
}

/// Returns the addresses of this thread's stack. They are empty if the system doesn't say.
#[inline]
fn thread_stack() -> Range<usize> {
    thread_local! {
        // This has no destructor, so it still works while the thread exits.
        static BOUNDS: Cell<Option<(usize, usize)>> = const { Cell::new(None) };
    }
    let (start, end) = BOUNDS.get().unwrap_or_else(|| {
        let bounds = query_thread_stack();
        BOUNDS.set(Some(bounds));
        bounds
    });
    start..end
}

#[cold]
fn query_thread_stack() -> (usize, usize) {
    let mut attributes = MaybeUninit::uninit();
    let (mut start, mut size) = (std::ptr::null_mut(), 0);
    // SAFETY: the attributes are read and destroyed only after the first call initialized them.
    unsafe {
        if libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) == 0 {
            libc::pthread_attr_getstack(attributes.as_ptr(), &mut start, &mut size);
            libc::pthread_attr_destroy(attributes.as_mut_ptr());
        }
    }
    (start as usize, start as usize + size)
}
