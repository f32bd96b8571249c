//! A trainer's folder: whether its trainer lives, and what reaches its readers.

use highwater_status::folder::Folder;
use highwater_status::last_state::{LastStateWriter, PackedPath, Place};
use highwater_status::{
    DeviceId, DeviceStatus, Exit, ExitReason, Phase, ScopeRow, Status, build, directory,
};
use std::fs;
use std::path::Path;

fn status(id: u32) -> Status {
    let device = build!(DeviceStatus {
        device: DeviceId::Cuda(1),
        allocated: Some(1)
    });
    build!(Status {
        trainer: format!("{id:08x}"),
        written_at: 50.0,
        devices: vec![device]
    })
}

type At = Option<(String, Phase)>;

/// Reason, scope, phase, step and allocated bytes.
fn death(folder: &Path) -> (ExitReason, At, Option<u64>, Option<u64>) {
    let status = directory::read(folder).unwrap();
    let exit = status.exit.unwrap();
    assert_eq!(exit.at, 50.0);
    (
        exit.reason,
        exit.location.map(|at| (at.scope, at.phase)),
        exit.step,
        status.devices[0].allocated,
    )
}

fn attn() -> At {
    Some(("blocks.3.attn".into(), Phase::Backward))
}

#[test]
fn a_trainer_that_lets_go_without_a_word_was_killed_in_its_open_scope() {
    let (root, last_state) = (
        tempfile::tempdir().unwrap(),
        LastStateWriter::new().unwrap(),
    );
    let open = |slot, path, phase, step| {
        let place = Place {
            path: Some(&PackedPath::new(path)),
            phase,
            step,
            is_training: false,
        };
        last_state.set_open(slot, Some(place));
    };
    open(0, "loader", Phase::Other, None);
    let folder = Folder::create(root.path(), &status(1), Some(&last_state)).unwrap();
    let path = root.path().join("00000001");
    open(5, "blocks.3.attn", Phase::Backward, Some(9));
    last_state.set_level(0, DeviceId::Cuda(1), 777, &Default::default());
    assert_eq!(directory::read(&path).unwrap().exit, None);

    drop(folder);
    assert_eq!(
        death(&path),
        (ExitReason::Killed, attn(), Some(9), Some(777))
    );
    last_state.set_refused(Some(5), 99, 50.0);
    assert_eq!(death(&path).0, ExitReason::OutOfMemory);
    last_state.set_open(5, None);
    assert_eq!(
        death(&path),
        (
            ExitReason::Killed,
            Some(("loader".into(), Phase::Other)),
            None,
            Some(777)
        )
    );
    fs::write(path.join("last.bin"), "garbage").unwrap();
    assert_eq!(death(&path), (ExitReason::Killed, None, None, Some(1)));
}

/// The sample is laid out from the table in `last_state/layout.rs`, not by the writer.
#[test]
fn a_version_1_last_bin_opens_whole() {
    let word = |text: &[u8; 8]| u64::from_ne_bytes(*text);
    let mut words = vec![0_u64; 9744];
    words[..2].copy_from_slice(&[u64::from_le_bytes(*b"hwlast\0\0"), 1]);
    words[16..18].copy_from_slice(&[3, 777]);
    let thread = 528 + 2 * 144;
    words[thread] = 41;
    words[thread + 16 + 64..][..6].copy_from_slice(&[
        1,
        1,
        10,
        13,
        word(b"blocks.3"),
        word(b".attn\0\0\0"),
    ]);

    let root = tempfile::tempdir().unwrap();
    drop(Folder::create(root.path(), &status(1), None).unwrap());
    let path = root.path().join("00000001");
    fs::write(
        path.join("last.bin"),
        words
            .iter()
            .flat_map(|w| w.to_ne_bytes())
            .collect::<Vec<_>>(),
    )
    .unwrap();
    assert_eq!(
        death(&path),
        (ExitReason::Killed, attn(), Some(9), Some(777))
    );
}

fn rows(count: u64, name_bytes: usize, filler: char) -> Vec<ScopeRow> {
    let row = |n| {
        build!(ScopeRow {
            scope: format!("{n}{}", filler.to_string().repeat(name_bytes)),
            growth: n
        })
    };
    (0..count).map(row).collect()
}

#[test]
fn a_status_that_is_too_large_loses_its_smallest_rows() {
    // The first has too many bytes, and the second too many brackets, which count as records.
    for rows in [rows(20_000, 470, 'x'), rows(2000, 100, '[')] {
        let (root, mut status) = (tempfile::tempdir().unwrap(), status(1));
        let count = rows.len() as u64;
        status.devices[0].scopes = rows;
        let _folder = Folder::create(root.path(), &status, None).unwrap();
        let read = directory::read(&root.path().join("00000001")).unwrap();
        let (kept, omitted) = (&read.devices[0].scopes, read.devices[0].scopes_omitted);
        assert!(omitted > 0 && omitted < count / 2, "{omitted}");
        assert!(kept.iter().map(|row| row.growth).eq(omitted..count));
    }
}

#[test]
fn an_ending_is_written_where_no_new_file_can_be() {
    let (root, mut status) = (tempfile::tempdir().unwrap(), status(1));
    let last_state = LastStateWriter::new().unwrap();
    let folder = Folder::create(root.path(), &status, Some(&last_state)).unwrap();
    let path = root.path().join("00000001");
    fs::create_dir(path.join(".draft")).unwrap();
    status.devices[0].scopes = rows(1000, 100, 'x');
    folder.write(&status).unwrap_err();
    status.exit = Some(build!(Exit {
        reason: ExitReason::Panic
    }));
    folder.write(&status).unwrap();
    drop(folder);
    assert_eq!(directory::read(&path).unwrap().exit, status.exit);
}
