use crate::fake::{CAPACITY, Done, Fake, GPU, eventually, problems};
use highwater::status::ExitReason;
use highwater::status::recording::{Event, Leave, Reader, Region};
use highwater::{Kind, ModelData, scope, step};
use std::path::Path;

/// The events without the lines about the whole run, and whether the file is cut short.
fn events(path: &Path) -> Option<(Vec<Event>, bool)> {
    let mut reader = Reader::new(std::io::BufReader::new(std::fs::File::open(path).ok()?)).ok()?;
    let is_summary = |event: &Event| {
        matches!(
            event,
            Event::Worst(_) | Event::Failure(_) | Event::Totals(_)
        )
    };
    Some((
        reader
            .by_ref()
            .map(Result::unwrap)
            .filter(|event| !is_summary(event))
            .collect(),
        reader.is_cut_short(),
    ))
}

fn record(first_steps: u64, job: impl FnOnce(&Fake, &Path) -> Done) -> Vec<Event> {
    let folder = tempfile::tempdir().unwrap();
    let (fake, path) = (Fake::default(), folder.path().join("new/run-0.jsonl"));
    let builder = fake
        .builder()
        .record(folder.path().join("new/run-{rank}.jsonl"));
    let _ = builder
        .record_steps(first_steps)
        .build()
        .run(|| job(&fake, &path));
    let (events, is_cut_short) = events(&path).unwrap();
    assert!(!is_cut_short);
    events
}

fn leaves(events: &[Event], region: Region) -> Vec<Leave> {
    let leave = |event: &Event| {
        if let Event::Leave(leave) = event {
            Some(*leave)
        } else {
            None
        }
    };
    events
        .iter()
        .filter_map(leave)
        .filter(|leave| leave.region == region)
        .collect()
}

#[test]
fn a_run_of_exactly_n_steps_saves_n() {
    let events = record(3, |fake, _| {
        (1..=3).try_for_each(|bytes| step(|| fake.spike(bytes)))
    });
    assert_eq!(
        leaves(&events, Region::Step)
            .iter()
            .map(|s| s.peak)
            .collect::<Vec<_>>(),
        [1, 2, 3]
    );
}

#[test]
fn the_first_steps_and_the_failed_one_are_saved() {
    let size = |step| if step == 9 { CAPACITY + 1 } else { 10 };
    let events = record(2, |fake, _| {
        (0..).try_for_each(|n| step(|| scope("a", || fake.spike(size(n)))))
    });
    let scopes: Vec<_> = leaves(&events, Region::Scope)
        .iter()
        .map(|s| (s.step, s.failure))
        .collect();
    assert_eq!(
        scopes,
        [(0, None), (1, None), (9, Some(ExitReason::OutOfMemory))]
    );
    assert!(
        matches!(&events[..3], [Event::Device(_), Event::Enter(_), Event::Name(a)] if a.path == "a")
    );
}

#[test]
fn the_last_of_many_failed_steps_is_saved() {
    let events = record(0, |_, _| {
        (0..100)
            .map(|_| step(|| Done::Err("no".into())))
            .reduce(Done::or)
            .unwrap()
    });
    let steps: Vec<_> = leaves(&events, Region::Step)
        .iter()
        .map(|leave| leave.step)
        .collect();
    assert_eq!(steps, (0..16).chain([99]).collect::<Vec<_>>());
}

#[test]
fn no_peak_is_lost_between_samples() {
    let events = record(1, |fake, _| {
        step(|| {
            fake.spike(70)?;
            highwater::Tracker::current().unwrap().status();
            ModelData::new(GPU, Kind::Gradients).allocate(8, || fake.allocate(8))
        })
    });
    let Event::Ledger(change) = &events[2] else {
        panic!("{events:?}")
    };
    assert_eq!((change.memory.peak, change.memory.model.total()), (70, 8));
    assert_eq!(change.memory.peak_model.unwrap().total(), 0);
}

#[test]
fn an_open_step_reaches_the_file() {
    record(1, |_, path| {
        let is_there = |(events, cut): &(Vec<Event>, bool)| *cut && events.len() == 4;
        step(|| scope("stuck", || Ok(eventually(|| events(path).filter(is_there))))).map(drop)
    });
}

#[test]
fn a_huge_failed_step_keeps_its_end_and_counts_the_rest() {
    let events = record(0, |fake, _| {
        step(|| {
            (0..70_000).try_for_each(|_| scope("a", || Done::Ok(())))?;
            scope("b", || fake.spike(CAPACITY + 1))
        })
    });
    let Event::Dropped(dropped) = events[1] else {
        panic!("{:?}", &events[..3])
    };
    let kept = events
        .iter()
        .filter(|event| matches!(event, Event::Enter(_) | Event::Leave(_)));
    // One event for the device, and two for each region.
    assert_eq!(dropped + kept.count() as u64, 1 + 2 * 70_002);
    assert_eq!(
        leaves(&events, Region::Scope).pop().unwrap().failure,
        Some(ExitReason::OutOfMemory)
    );
}

#[test]
fn a_file_that_cannot_be_written_costs_one_warning() {
    let fake = Fake::default();
    let tracker = fake.builder().record("/dev/full").build();
    let _attached = tracker.attach();
    eventually(|| (!problems(&tracker).is_empty()).then_some(()));
    step(|| fake.spike(1)).unwrap();
    assert_eq!(problems(&tracker), [("recording".into(), 1)]);
}
