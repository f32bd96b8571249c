//! In this test program Highwater defines `main`, so these tests count as the user's code.
#![allow(unsafe_code)]

use super::{Source, Stack, StackId, capture, intern_source, source_of, unload_debug_info};
use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::hint::black_box;
use std::sync::mpsc;

#[track_caller]
fn assert_line(id: Option<StackId>, line: u32) {
    let source = source_of(id.unwrap()).unwrap();
    if source.has_line {
        assert_eq!(source.place, format!("{}:{line}", file!()));
    } else {
        // A release build has no line tables.
        assert!(source.place.starts_with(module_path!()), "{source:?}");
    }
}

fn frames(id: Option<StackId>) -> &'static [usize] {
    match super::STACKS.get(id.unwrap()) {
        Some(Stack::Frames(frames)) => frames,
        other => panic!("{other:?} has no frames"),
    }
}

/// Captures a stack, and asks the C library for the same one.
#[inline(never)]
fn capture_both() -> (&'static [usize], Vec<usize>) {
    let mut expected = vec![0_usize; super::MAX_FRAMES];
    // SAFETY: the buffer has room for that many addresses.
    let count = unsafe { libc::backtrace(expected.as_mut_ptr().cast(), expected.len() as c_int) };
    expected.truncate(count as usize);
    // The first frames differ, since they are the two calls in this function.
    (&frames(capture())[1..], expected.split_off(1))
}

#[inline(never)]
fn at_depth<T>(depth: usize, work: &dyn Fn() -> T) -> T {
    /// A local with this alignment makes the function use a frame pointer.
    #[repr(align(256))]
    struct Aligned([u8; 5000]);
    let local = black_box(Aligned([0; 5000]));
    let result = match depth {
        0 => work(),
        _ => at_depth(depth - 1, work),
    };
    black_box(&local.0);
    result
}

#[test]
fn frames_equal_those_of_the_systems_unwinder() {
    // The second round finds every rule in the cache.
    for depth in [0, 20, 0, 20] {
        let (found, expected) = at_depth(depth, &capture_both);
        assert!(found.len() > depth + 3);
        assert_eq!(found, expected);
    }
}

#[test]
fn the_walk_passes_through_a_c_library() {
    thread_local!(static WAS_CALLED: Cell<bool> = const { Cell::new(false) });
    extern "C" fn compare(_: *const c_void, _: *const c_void) -> c_int {
        let (found, expected) = capture_both();
        assert_eq!(found, expected);
        WAS_CALLED.set(true);
        0
    }
    // SAFETY: the array has two elements of one byte.
    unsafe { libc::qsort([0_u8; 2].as_mut_ptr().cast(), 2, 1, Some(compare)) };
    assert!(WAS_CALLED.get());
}

#[test]
fn a_very_deep_stack_keeps_its_innermost_frames() {
    let (id, line) = at_depth(super::MAX_FRAMES, &|| (capture(), line!()));
    assert_eq!(frames(id).len(), super::MAX_FRAMES - 1);
    assert_line(id, line);
}

#[test]
fn one_call_has_one_identifier() {
    let ids: Vec<_> = (0..black_box(2)).map(|_| capture().unwrap()).collect();
    assert_eq!(ids[0], ids[1]);
    assert_ne!(ids[0], capture().unwrap());
}

#[test]
#[inline(never)]
fn the_source_is_the_innermost_line_outside_the_standard_library() {
    #[inline(always)]
    fn inlined() -> (Option<StackId>, u32) {
        (std::iter::repeat_with(capture).next().flatten(), line!())
    }
    let (id, line) = inlined();
    assert_line(id, line);
    unload_debug_info();
    assert_line(id, line);
    assert_line(capture(), line!());
}

#[test]
fn a_thread_that_runs_none_of_the_users_code_has_no_source() {
    let id = std::thread::spawn(capture).join().unwrap();
    assert_eq!(source_of(id.unwrap()), None);
}

#[test]
fn a_thread_can_capture_while_it_exits() {
    struct CaptureOnDrop(mpsc::Sender<Option<StackId>>);
    impl Drop for CaptureOnDrop {
        fn drop(&mut self) {
            self.0.send(capture()).unwrap();
        }
    }
    thread_local!(static LAST: Cell<Option<CaptureOnDrop>> = const { Cell::new(None) });
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(|| LAST.set(Some(CaptureOnDrop(sender))));
    assert!(receiver.recv().unwrap().is_some());
}

#[test]
fn a_forked_child_does_not_wait_for_the_parents_lock() {
    let id = capture().unwrap();
    let _held = super::resolver().unwrap();
    let mut status = -1;
    // SAFETY: the child takes no lock if the test passes, and its alarm ends it otherwise.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(30);
            libc::_exit(c_int::from(capture().is_some() || source_of(id).is_some()));
        }
        libc::waitpid(child, &mut status, 0);
    }
    assert_eq!(status, 0);
}

#[test]
fn a_known_place_is_returned_as_it_was_given() {
    let id = intern_source("train.py:63").unwrap();
    assert_eq!(intern_source("train.py:63"), Some(id));
    assert_ne!(intern_source("train.py:64"), Some(id));
    let expected = Source {
        place: "train.py:63".into(),
        has_line: true,
    };
    assert_eq!(source_of(id), Some(expected));
}
