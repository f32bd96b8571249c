//! How much memory the host has for this process: the machine's, or less under a cgroup.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

/// The tightest cgroup that this process is in.
struct Cgroup {
    folder: PathBuf,
    limit: u64,
    files: &'static Files,
}

struct Files {
    mount: &'static str,
    limit: &'static str,
    usage: &'static str,
    reclaimable: [&'static str; 2],
}

const V2: Files = Files {
    mount: "sys/fs/cgroup",
    limit: "memory.max",
    usage: "memory.current",
    reclaimable: ["inactive_file", "active_file"],
};
const V1: Files = Files {
    mount: "sys/fs/cgroup/memory",
    limit: "memory.limit_in_bytes",
    usage: "memory.usage_in_bytes",
    reclaimable: ["total_inactive_file", "total_active_file"],
};

static CGROUP: LazyLock<Option<Cgroup>> = LazyLock::new(|| Cgroup::find(Path::new("/")));

impl Cgroup {
    fn find(root: &Path) -> Option<Self> {
        let memberships = fs::read_to_string(root.join("proc/self/cgroup")).ok()?;
        let groups = memberships.lines().filter_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            let is_v1 = controllers.split(',').any(|name| name == "memory");
            (is_v1 || controllers.is_empty()).then(|| {
                (
                    if is_v1 { &V1 } else { &V2 },
                    Path::new(path.trim_start_matches('/')),
                )
            })
        });
        // Slurm and Kubernetes often set the limit on a parent.
        groups
            .flat_map(|(files, path)| path.ancestors().map(move |path| (files, path)))
            .filter_map(|(files, path)| {
                let folder = root.join(files.mount).join(path);
                Some(Self {
                    limit: number(&folder.join(files.limit))?,
                    folder,
                    files,
                })
            })
            .min_by_key(|cgroup| cgroup.limit)
    }

    fn available(&self) -> Option<u64> {
        let stat = fs::read_to_string(self.folder.join("memory.stat")).ok()?;
        let cache: u64 = self
            .files
            .reclaimable
            .iter()
            .filter_map(|key| field(&stat, key))
            .sum();
        let used = number(&self.folder.join(self.files.usage))?.saturating_sub(cache);
        Some(self.limit.saturating_sub(used))
    }
}

fn number(file: &Path) -> Option<u64> {
    fs::read_to_string(file).ok()?.trim().parse().ok()
}

pub(super) fn field(table: &str, key: &str) -> Option<u64> {
    let mut rows = table.lines().map(str::split_whitespace);
    rows.find_map(|mut row| (row.next() == Some(key)).then(|| row.next())?)?
        .parse()
        .ok()
}

fn meminfo(key: &str) -> Option<u64> {
    Some(field(&fs::read_to_string("/proc/meminfo").ok()?, key)? * 1024)
}

/// What this process could use on an empty machine.
pub(crate) fn capacity() -> Option<u64> {
    let limit = CGROUP.as_ref().map(|cgroup| cgroup.limit);
    meminfo("MemTotal:").into_iter().chain(limit).min()
}

/// What could be allocated now.
pub(crate) fn available() -> Option<u64> {
    meminfo("MemAvailable:")
        .into_iter()
        .chain(CGROUP.as_ref().and_then(Cgroup::available))
        .min()
}

/// rustix reads this from the kernel's auxiliary vector, which crashes under Valgrind.
#[allow(unsafe_code)]
pub(super) fn page_size() -> usize {
    // SAFETY: the call has no precondition.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// The processor time that this thread has used.
#[allow(unsafe_code)]
pub(crate) fn thread_time() -> Duration {
    // SAFETY: `timespec` is plain integers, and the call writes only to it.
    let time = unsafe {
        let mut time: libc::timespec = std::mem::zeroed();
        libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time);
        time
    };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit_and_available(files: &[(&str, &str)]) -> Option<(u64, Option<u64>)> {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        Cgroup::find(root.path()).map(|cgroup| (cgroup.limit, cgroup.available()))
    }

    #[test]
    fn a_parents_limit_holds_and_page_cache_is_available() {
        let found = limit_and_available(&[
            ("proc/self/cgroup", "0::/job/step\n"),
            ("sys/fs/cgroup/job/step/memory.max", "max\n"),
            ("sys/fs/cgroup/job/memory.max", "1000\n"),
            ("sys/fs/cgroup/job/memory.current", "900\n"),
            (
                "sys/fs/cgroup/job/memory.stat",
                "anon 600\ninactive_file 200\nactive_file 100\n",
            ),
        ]);
        assert_eq!(found, Some((1000, Some(400))));
    }

    #[test]
    fn a_version_1_container_sees_its_limit_at_the_mount() {
        let found = limit_and_available(&[
            ("proc/self/cgroup", "5:cpu:/docker/a\n4:memory:/docker/a\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "2000\n"),
        ]);
        assert_eq!(found, Some((2000, None)));
        assert_eq!(limit_and_available(&[("proc/self/cgroup", "0::/\n")]), None);
    }
}
