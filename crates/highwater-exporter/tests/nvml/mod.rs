//! A fake NVML for the real binary to load. `library.rs` says how to describe a node.
#![allow(dead_code)]

use std::ffi::OsString;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use tempfile::TempDir;

pub struct FakeNvml {
    library_dir: PathBuf,
    state: TempDir,
}

impl FakeNvml {
    pub fn new(node: &str) -> Self {
        Self::with_cfg(node, "current")
    }

    pub fn driver_470(node: &str) -> Self {
        Self::with_cfg(node, "driver_470")
    }

    fn with_cfg(node: &str, cfg: &str) -> Self {
        let fake = Self {
            library_dir: build(include_str!("library.rs"), "libnvidia-ml.so", cfg),
            state: TempDir::new().unwrap(),
        };
        fake.set(node);
        fake
    }

    /// Changes the node, also under a running exporter.
    pub fn set(&self, node: &str) {
        let draft = self.state.path().join("draft");
        std::fs::write(&draft, node).unwrap();
        std::fs::rename(draft, self.state.path().join("node")).unwrap();
    }

    /// How often NVML was started, with success or not.
    pub fn starts(&self) -> usize {
        std::fs::read(self.state.path().join("node.starts")).map_or(0, |tally| tally.len())
    }

    /// Whether a process has started NVML and not shut it down.
    pub fn is_open(&self) -> bool {
        self.state.path().join("node.open").exists()
    }

    /// The environment in which a process loads it.
    pub fn env(&self) -> [(&'static str, OsString); 2] {
        [
            ("LD_LIBRARY_PATH", self.library_dir.clone().into()),
            ("FAKE_NVML", self.state.path().join("node").into()),
        ]
    }

    /// The same, with the fake CUDA driver of `cuda.rs` for a trainer.
    pub fn env_with_cuda(&self) -> [(&'static str, OsString); 2] {
        let cuda_dir = build(include_str!("cuda.rs"), "libcuda.so", "cuda");
        let mut env = self.env();
        env[0].1 = std::env::join_paths([&self.library_dir, &cuda_dir]).unwrap();
        env
    }
}

/// Builds a library, once for each version of its source, and returns its folder.
fn build(source: &str, name: &str, cfg: &str) -> PathBuf {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock();
    let mut hasher = DefaultHasher::new();
    source.hash(&mut hasher);
    let folder =
        Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("nvml-{cfg}-{:x}", hasher.finish()));
    let library = folder.join(format!("{name}.1"));
    if !library.exists() {
        std::fs::create_dir_all(&folder).unwrap();
        let draft = TempDir::new_in(&folder).unwrap();
        std::fs::write(draft.path().join("fake.rs"), source).unwrap();
        let built = Command::new(std::env::var_os("RUSTC").unwrap_or("rustc".into()))
            .args([
                "--edition=2021",
                "--crate-type=cdylib",
                "-O",
                "--cfg",
                cfg,
                "fake.rs",
            ])
            .current_dir(draft.path())
            .output()
            .unwrap();
        assert!(
            built.status.success(),
            "{}",
            String::from_utf8_lossy(&built.stderr)
        );
        // cudarc tries the name without a version first. Another test may have made the link.
        let _ = std::os::unix::fs::symlink(&library, folder.join(name));
        std::fs::rename(draft.path().join("libfake.so"), &library).unwrap();
    }
    folder
}
