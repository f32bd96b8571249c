//! The ways in which this trainer misbehaves.

use crate::system;
use crate::witness::Witnessed;
use highwater::enter_scope;
use std::backtrace::Backtrace;
use std::fs::File;
use std::hint::black_box;
use std::io::Write;
use std::mem::forget;
use std::sync::atomic::Ordering;
use std::time::Duration;

pub const STEPS_IN_A_ROUND: usize = 20;
const FAULTY_STEP: usize = 3;
const NAMES_IN_A_STEP: usize = 1_000_000 / STEPS_IN_A_ROUND;
/// More than a process's address space has room for.
const TOO_MUCH: usize = 1 << 60;

/// Memory that is counted exactly, and takes no room.
fn untouched(bytes: usize) -> Vec<u8> {
    black_box(Vec::with_capacity(bytes))
}

#[derive(Default)]
pub struct Fault {
    kind: String,
    names: Vec<String>,
    steps: usize,
}

impl Fault {
    pub fn from_arguments() -> Self {
        let mut arguments = std::env::args().skip(1);
        Self {
            kind: arguments.next().unwrap_or_default(),
            names: arguments.collect(),
            steps: 0,
        }
    }

    /// With no pause, most kills land inside Highwater's own code.
    pub fn pause(&self) -> Duration {
        Duration::from_millis(if self.kind == "hurry" { 0 } else { 100 })
    }

    /// A forked child calls `round` to train by itself.
    pub fn in_scope(&self, round: fn(&mut Self) -> f64) {
        match self.kind.as_str() {
            _ if self.steps != FAULTY_STEP => {}
            "panic" => panic!("a fault in the loss"),
            "secret" => {
                highwater::tag("tokens", 4096);
                highwater::tag("shard", &self.names[0]);
                panic!("HTTPError: 403 for {}", self.names[0]);
            }
            "blocked-signal" => system::terminate_self_after(|| println!("checkpoint saved")),
            "close-descriptors" => {
                // `dup2` fails on a descriptor that a starting thread is just opening.
                std::thread::sleep(Duration::from_millis(400));
                let files = system::replace_descriptors(self.names[0].as_ref());
                system::fork(|| {
                    files
                        .iter()
                        .for_each(|mut file| file.write_all(b"c").unwrap())
                })
                .wait();
                forget(files);
            }
            "printed-error" => eprintln!("a batch is skipped: {}", Backtrace::capture()),
            "bus-error" => {
                let counter = system::counter_in_file(self.names[0].as_ref()).unwrap();
                File::create(&self.names[0]).unwrap();
                counter.fetch_add(1, Ordering::SeqCst);
            }
            "die" => system::kill_self(),
            "abort" => {
                let _held = untouched(100 << 20);
                let spike = enter_scope("spike");
                untouched(500 << 20);
                drop(spike);
                std::process::abort();
            }
            "refused" => drop(untouched(TOO_MUCH)),
            "refused-and-handled" => {
                for _ in 0..20_000 {
                    assert!(
                        black_box(&mut Vec::<u8>::new())
                            .try_reserve(TOO_MUCH)
                            .is_err()
                    );
                }
            }
            "grow" => {
                let _held = untouched(3 << 30);
                while !system::input_closes_within(Duration::from_secs(1)) {}
            }
            "fork" => {
                system::fork(|| ()).wait();
                system::fork(|| {
                    println!("child's loss {}", round(&mut Self::default()));
                    while !system::input_closes_within(Duration::from_secs(1)) {}
                });
            }
            _ => {}
        }
    }

    pub fn end_step(&mut self, step: Witnessed) {
        match self.kind.as_str() {
            "" | "hurry" | "panic" | "die" | "fork" => {}
            "bus-error" | "printed-error" | "secret" | "blocked-signal" | "close-descriptors" => {}
            "abort" | "refused" | "refused-and-handled" | "grow" => {}
            "guards-out-of-order" => drop([enter_scope("outer"), enter_scope("inner")]),
            "leaked-scope" => forget(enter_scope("leaked")),
            "leaked-step" => return forget(step),
            "leaked-between-steps" => {
                drop(step);
                return forget(enter_scope("leaked"));
            }
            "names" => self.names.iter().for_each(|name| drop(enter_scope(name))),
            "million-names" => {
                let numbers = match self.steps {
                    steps @ ..STEPS_IN_A_ROUND => {
                        steps * NAMES_IN_A_STEP..(steps + 1) * NAMES_IN_A_STEP
                    }
                    _ => 0..300,
                };
                numbers.for_each(|number| drop(enter_scope(&format!("sample{number}"))));
            }
            other => panic!("there is no fault {other:?}"),
        }
        self.steps += 1;
    }
}
