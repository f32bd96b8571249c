use crate::runs::{leaking, out_of_memory_in_step_0};
use crate::*;
use highwater_status::folder::Folder;
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Child, Stdio};

fn rank(run: &str, rank: u32, world_size: u32, mut status: Status) -> Status {
    (status.run, status.trainer) = (run.into(), format!("{run}{rank}"));
    (status.rank, status.world_size, status.written_at) = (rank, world_size, unix_now());
    status
}

fn watch(root: &Path, output: impl Into<Stdio>) -> Child {
    Command::new(env!("CARGO_BIN_EXE_highwater-report"))
        .args(["show", "--watch"])
        .envs([("HIGHWATER_DIR", root), ("TERM", Path::new("xterm"))])
        .stdout(output)
        .spawn()
        .unwrap()
}

/// Reads up to the first line that has all of these words, and returns all that it has read.
#[track_caller]
fn until(output: &mut BufReader<impl Read>, words: &str) -> String {
    let mut read = String::new();
    loop {
        let start = read.len();
        assert!(
            output.read_line(&mut read).unwrap_or(0) > 0 && start < 10_000,
            "no {words:?} in:\n{read}"
        );
        if Vec::from_iter(read[start..].split_whitespace())
            .join(" ")
            .contains(words)
        {
            return read;
        }
    }
}

#[test]
fn in_a_pipe_it_waits_follows_every_rank_and_ends_with_the_cause() {
    let root = tempfile::tempdir().unwrap();
    let publish = |status: &Status| Folder::create(root.path(), status, None).unwrap();
    drop(publish(&rank("old", 0, 1, dead("old"))));
    let mut child = watch(root.path(), Stdio::piped());
    let mut output = BufReader::new(child.stdout.take().unwrap());
    let mut all = until(&mut output, "Waiting for the next one");

    let first = publish(&rank("gpt", 0, 2, status("attn")));
    all += &until(&mut output, "0 6 130 MiB 400 MiB - in backward attn");
    all += &until(&mut output, "rank 1: no status here");
    let second = publish(&rank("gpt", 1, 2, leaking()));
    let _newer = publish(&rank("newer", 0, 1, status("newer")));
    all += &until(
        &mut output,
        "1 500 130 MiB 900 MiB - leak; in backward attn",
    );
    all += &until(&mut output, "Leak +2.00 MiB a step");

    second
        .write(&rank("gpt", 1, 2, out_of_memory_in_step_0()))
        .unwrap();
    all += &until(&mut output, "Rank 1 is the only one of 2 ranks that failed");
    drop(first);
    output.read_to_string(&mut all).unwrap();
    assert!(child.wait().unwrap().success());
    assert_in_order(
        &all,
        &["Rank 0 was killed after it", "All ranks, worst first"],
    );
    assert!(
        !all.contains('\x1b') && !all.contains("newer") && !all.contains("old,"),
        "{all}"
    );
}

#[test]
fn on_a_terminal_each_frame_fits_and_replaces_the_last() {
    let root = tempfile::tempdir().unwrap();
    let publish = |number| Folder::create(root.path(), &rank("gpt", number, 40, leaking()), None);
    let _ranks: Vec<_> = (0..40).map(|number| publish(number).unwrap()).collect();
    let master = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
    grantpt(&master).and_then(|()| unlockpt(&master)).unwrap();
    let size = Winsize {
        ws_row: 20,
        ws_col: 70,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    tcsetwinsize(&master, size).unwrap();
    let name = ptsname(&master, Vec::new()).unwrap().into_string().unwrap();
    let mut child = watch(root.path(), File::options().write(true).open(name).unwrap());

    let frames = until(&mut BufReader::new(File::from(master)), "\x1b[19F\x1b[J");
    child.kill().and_then(|()| child.wait()).unwrap();
    let frames = frames.replace("\x1b[?7l", "").replace("\x1b[?7h", "");
    let (first, _) = frames.split_once('\x1b').unwrap();
    assert_eq!(first.lines().count(), 19);
    assert_in_order(first, &["headroom", "no worse than these", "Leak"]);
}

#[test]
fn a_single_file_is_refused() {
    let outcome = report("show --watch run", &[("run", &clean())]);
    assert_eq!(outcome.code, 2);
    assert_has(&outcome.err, &["--watch needs a trainer's folder"]);
}
