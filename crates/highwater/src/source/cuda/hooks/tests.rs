//! Hooks a small library that calls a fake driver. Hooks can be installed only once in a process,
//! so each test runs itself again in a child.

use super::{Code, Event, Handle, LoadedObject, install, install_in};
use std::cell::RefCell;
use std::ffi::{CStr, c_void};
use std::process::Command;

const IN_CHILD: &str = "HIGHWATER_TEST_FAKE_CUDA";
const CAPTURING_STREAM: Handle = 9;

#[derive(Clone, Copy)]
#[repr(C)]
enum Call {
    Allocate,
    AllocateAsync,
    AllocatePerThread,
    AllocateFromPool,
    Free,
    FreeAsync,
    FreePerThread,
}

thread_local!(static EVENTS: RefCell<Vec<Event>> = const { RefCell::new(Vec::new()) });

fn record(event: Event) {
    if let Event::Freed { address } = event {
        assert_ne!(variable(c"last_freed"), address, "the event came too late");
    }
    EVENTS.with_borrow_mut(|events| events.push(event));
}

fn symbol(name: &CStr) -> *mut c_void {
    // SAFETY: the name is a C string.
    let address = unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) };
    assert!(!address.is_null(), "{name:?} isn't loaded");
    address
}

fn variable(name: &CStr) -> u64 {
    // SAFETY: the fake's variables are 64 bits wide.
    unsafe { *symbol(name).cast() }
}

/// Makes a call with a size or an address, and returns its status, the address and the events.
fn call(function: Call, value: u64, pool: Handle, stream: Handle) -> (Code, u64, Vec<Event>) {
    type CallDriver = extern "C" fn(Call, &mut u64, u64, Handle, Handle) -> Code;
    // SAFETY: the function has this signature.
    let call_driver: CallDriver = unsafe { std::mem::transmute(symbol(c"call_driver")) };
    let mut address = value;
    let status = call_driver(function, &mut address, value, pool, stream);
    (status, address, EVENTS.take())
}

fn allocated(ordinal: u32, address: u64, bytes: u64) -> (Code, u64, Vec<Event>) {
    let event = Event::Allocated {
        ordinal,
        address,
        bytes,
    };
    (0, address, vec![event])
}

fn refused(ordinal: u32, bytes: u64) -> (Code, u64, Vec<Event>) {
    (2, bytes, vec![Event::Refused { ordinal, bytes }])
}

/// Returns the addresses and permissions of the calling library's mappings.
fn permissions() -> Vec<String> {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    (maps.lines().filter(|line| line.ends_with("PROGRAM.so")))
        .map(|line| line.split(' ').take(2).collect())
        .collect()
}

fn check_hooks() {
    use Call::*;
    let program = LoadedObject::containing(symbol(c"call_driver") as usize).unwrap();
    assert_eq!(call(Allocate, 5000, 0, 0), (2, 5000, vec![]));
    let before = permissions();
    assert_eq!(install_in(&program, record), Some(()));
    assert_eq!(permissions(), before);

    assert_eq!(call(AllocateAsync, 64, 0, 0), allocated(1, 6400, 64));
    assert_eq!(call(AllocateAsync, 64, 0, 3), allocated(3, 6403, 64));
    assert_eq!(variable(c"wrapped_calls"), 2);
    assert_eq!(call(AllocatePerThread, 64, 0, 0), allocated(2, 6400, 64));
    assert_eq!(call(AllocateFromPool, 64, 3, 3), allocated(3, 6433, 64));

    // The driver is asked once for each page. A graph's pages never become known.
    let queries = variable(c"device_queries");
    for ordinal in [3, 4, 3, 4] {
        let event = allocated(ordinal, u64::from(ordinal) << 21, 21);
        assert_eq!(call(AllocateAsync, 21, 0, ordinal as Handle), event);
        assert_eq!(call(AllocateAsync, 21, 0, CAPTURING_STREAM).2, []);
    }
    assert_eq!(variable(c"device_queries"), queries + 2);

    // The current pool counts none of these.
    assert_eq!(call(Allocate, 64, 0, 0), (0, 6400, vec![]));
    assert_eq!(call(AllocateFromPool, 64, 4, 3), (0, 6443, vec![]));
    assert_eq!(
        call(AllocateAsync, 64, 0, CAPTURING_STREAM),
        (0, 6409, vec![])
    );
    assert_eq!(call(AllocateAsync, 0, 0, 0), (0, 0, vec![]));
    assert_eq!(call(AllocateAsync, 13, 0, 0), (1, 13, vec![]));
    assert_eq!(
        call(FreeAsync, 6400, 0, CAPTURING_STREAM),
        (1, 6400, vec![])
    );

    assert_eq!(call(Allocate, 5000, 0, 0), refused(1, 5000));
    assert_eq!(call(AllocateAsync, 5000, 0, 3), refused(3, 5000));
    assert_eq!(
        call(AllocateAsync, 5000, 0, CAPTURING_STREAM),
        refused(1, 5000)
    );

    for (address, function) in (6400..).zip([Free, FreeAsync, FreePerThread]) {
        let events = vec![Event::Freed { address }];
        assert_eq!(call(function, address, 0, 0), (0, address, events));
        assert_eq!(variable(c"last_freed"), address);
    }
}

/// Runs [`check_hooks`] in a child, on a library that was built with `flags`.
fn check_hooks_in_child(flags: &[&str]) {
    if std::env::var_os(IN_CHILD).is_some() {
        return check_hooks();
    }
    let directory = tempfile::tempdir().unwrap();
    let source = directory.path().join("fake_cuda.c");
    std::fs::write(&source, include_str!("fake_cuda.c")).unwrap();
    let libraries = ["PROGRAM", "WRAPPER", "DRIVER"].map(|role| {
        let library = directory.path().join(format!("{role}.so"));
        let mut compiler = Command::new("cc");
        compiler.args(["-shared", "-fPIC", "-D", role]).args(flags);
        compiler.args((role == "DRIVER").then_some("-Wl,-soname,libcuda.so.1"));
        compiler.arg(&source).arg("-o").arg(&library);
        assert!(compiler.status().unwrap().success());
        library
    });
    let child = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", std::thread::current().name().unwrap()])
        .env(IN_CHILD, "1")
        .env("LD_PRELOAD", std::env::join_paths(libraries).unwrap())
        .output()
        .unwrap();
    let output = String::from_utf8_lossy(&child.stdout) + String::from_utf8_lossy(&child.stderr);
    assert!(
        child.status.success() && output.contains("1 passed"),
        "{output}"
    );
}

#[test]
fn calls_are_reported_in_a_program_that_is_linked_as_rust_does_it() {
    check_hooks_in_child(&["-fno-plt", "-Wl,-z,relro,-z,now"]);
}

#[test]
fn calls_are_reported_through_a_read_only_plt() {
    check_hooks_in_child(&["-Wl,-z,relro,-z,now"]);
}

#[test]
fn calls_are_reported_with_lazy_binding() {
    check_hooks_in_child(&["-Wl,-z,lazy"]);
}

#[test]
fn an_older_driver_gives_the_device_of_the_current_context() {
    if std::env::var_os(IN_CHILD).is_none() {
        return check_hooks_in_child(&["-DBEFORE_CUDA_12_8"]);
    }
    let program = LoadedObject::containing(symbol(c"call_driver") as usize).unwrap();
    assert_eq!(install_in(&program, record), Some(()));
    assert_eq!(call(Call::AllocateAsync, 64, 0, 3), allocated(1, 6403, 64));
}

#[test]
fn a_program_that_never_captures_asks_nothing_at_a_free() {
    if std::env::var_os(IN_CHILD).is_none() {
        return check_hooks_in_child(&["-DNEVER_CAPTURES"]);
    }
    let program = LoadedObject::containing(symbol(c"call_driver") as usize).unwrap();
    assert_eq!(install_in(&program, record), Some(()));
    let events = call(Call::FreeAsync, 6400, 0, 0).2;
    assert_eq!(events, [Event::Freed { address: 6400 }]);
    assert_eq!(variable(c"capture_queries"), 0);
}

#[test]
fn a_program_that_does_not_import_the_driver_has_nothing_to_hook() {
    assert!(!install(record));
    assert!(!install(record));
}
