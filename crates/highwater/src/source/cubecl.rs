//! Finds out whether this process runs cubecl, which burn uses for GPUs.

use std::fs;

/// cubecl names the thread that serves a device `DSD-<type>-<index>`.
fn serves_a_device(thread_name: &str) -> bool {
    let numbers = thread_name.strip_prefix("DSD-");
    let numbers = numbers.and_then(|rest| rest.split_once('-'));
    numbers.is_some_and(|(kind, index)| [kind, index].iter().all(|it| it.parse::<u32>().is_ok()))
}

pub(crate) fn is_running() -> bool {
    let threads = fs::read_dir("/proc/self/task").into_iter().flatten();
    (threads.flatten())
        .filter_map(|thread| fs::read_to_string(thread.path().join("comm")).ok())
        .any(|name| serves_a_device(name.trim_end()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_device_thread_gives_cubecl_away() {
        let seen_from = |name: &str| {
            let thread = std::thread::Builder::new().name(name.into());
            thread.spawn(is_running).unwrap().join().unwrap()
        };
        assert!(!seen_from("DSD-loader-1"));
        assert!(seen_from("DSD-0-0"));
    }
}
