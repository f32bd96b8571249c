//! Model checks of Highwater's own source files. Each must pass, and must fail with a fault.

#[path = "../../../crates/highwater/src/source/address_set.rs"]
mod address_set;
#[path = "../../../crates/highwater/src/source/byte_count.rs"]
mod byte_count;
#[path = "../../../crates/highwater/src/accounting/device_list.rs"]
mod device_list;
#[path = "../../../crates/highwater-status/src/last_state/two_slots.rs"]
mod two_slots;

use address_set::AddressSet;
use byte_count::ByteCount;
use device_list::DeviceList;
use highwater_models::{AtomicU64, Fault, check};
use loom::thread::{JoinHandle, spawn};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

macro_rules! checks {
    ($($model:ident fails with $($test:ident: $fault:ident),+ saying $words:literal;)*) => {$(
        mod $model {
            use super::*;

            #[test]
            fn holds() {
                check(None, super::$model);
            }

            $(#[test]
            #[should_panic = $words]
            fn $test() {
                check(Some(Fault::$fault), super::$model);
            })+
        }
    )*};
}

checks! {
    a_record_is_never_torn fails with
        fails_without_ordering: NoOrdering, fails_without_fences: NoFences saying "torn";
    a_reading_loses_no_peak fails with fails_with_split_updates: SplitUpdates saying "lost";
    two_threads_lose_no_bytes fails with fails_with_split_updates: SplitUpdates saying "lost";
    no_address_is_lost fails with fails_with_split_updates: SplitUpdates saying "lost";
    a_listed_device_is_there fails with fails_without_ordering: NoOrdering saying "missing";
}

fn on_thread<T: 'static, R: 'static>(shared: &Arc<T>, work: fn(&T) -> R) -> JoinHandle<R> {
    let shared = Arc::clone(shared);
    spawn(move || work(&shared))
}

/// A reader that runs beside the writer can see all that a kill can leave, and more.
fn a_record_is_never_torn() {
    let record = Arc::new((AtomicU64::default(), <[[AtomicU64; 2]; 2]>::default()));
    let reader = on_thread(&record, |(counter, slots)| {
        two_slots::read(counter, |slot| {
            slots[slot].each_ref().map(|word| word.load(Relaxed))
        })
    });
    let (counter, slots) = &*record;
    // The second version overwrites the slot that was current at first.
    for version in 1..=2 {
        two_slots::write(counter, |slot| {
            slots[slot]
                .iter()
                .for_each(|word| word.store(version, Relaxed));
        });
    }
    if let Some((version, words)) = reader.join().unwrap() {
        assert_eq!(words, [version; 2], "torn");
    }
}

/// A temporary comes and goes while a reading resets the mark of an earlier, lower peak.
fn a_reading_loses_no_peak() {
    let count = Arc::new(ByteCount::default());
    count.add(10);
    let reader = on_thread(&count, ByteCount::read);
    count.add(100);
    count.add(-100);
    let (during, after) = (reader.join().unwrap(), count.read());
    assert_eq!(during.0.max(during.1).max(after.1), 110, "lost the peak");
    assert_eq!((after.0, count.read()), (10, (10, 0)));
}

fn two_threads_lose_no_bytes() {
    let count = Arc::new(ByteCount::default());
    let other = on_thread(&count, |count| count.add(1));
    count.add(10);
    other.join().unwrap();
    assert_eq!(count.read(), (11, 11), "lost bytes");
}

/// Two threads want a bucket's last slot, so that one overflows into the next bucket.
fn no_address_is_lost() {
    // With one key, all addresses belong in the same one of two buckets.
    fn address(nth: usize) -> usize {
        (nth + 1) * 16
    }
    let set = Arc::new(AddressSet::<2, 1>::new());
    assert!((0..7).all(|nth| set.insert(address(nth))));
    let other = on_thread(&set, |set| set.insert(address(7)) && set.remove(address(7)));
    assert!(set.insert(address(8)));
    assert!(other.join().unwrap(), "lost the other thread's address");
    assert!(set.remove(address(8)), "lost this thread's address");
    assert!(!set.remove(address(7)) && !set.remove(address(8)));
    assert!((0..7).all(|nth| set.remove(address(nth))));
}

/// A GPU is found, and becomes the main device, while a scope reads the list.
fn a_listed_device_is_there() {
    let list = Arc::new(DeviceList::<&str, 2>::new());
    list.push("cpu");
    let scope = on_thread(&list, |list| {
        let main = list.get(list.main()).is_some();
        (main, list.get(list.present().ilog2() as usize).is_some())
    });
    list.push("cuda:0");
    list.set_main(1);
    assert_eq!(scope.join().unwrap(), (true, true), "a device is missing");
}
