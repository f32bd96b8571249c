//! An exporter with a fake NVML and one trainer.

use crate::harness::process::{Running, command};
use crate::harness::scrape::Scrape;
use crate::harness::trainers::{live, on_gpu};
use crate::nvml::FakeNvml;
use highwater_status::folder::Folder;
use tempfile::TempDir;

pub const A: &str = "gpu GPU-a total=1000 reserved=50 used=600";
pub const B: &str = "gpu GPU-b total=2000 reserved=50 used=100";

pub struct Node {
    pub exporter: Running,
    pub nvml: FakeNvml,
    _trainer: Folder,
    pub dir: TempDir,
}

pub fn start(nvml: FakeNvml, trainers_gpu: &str) -> Node {
    let dir = TempDir::new().unwrap();
    let _trainer = live(&dir, &on_gpu("a", trainers_gpu, [10, 20, 3]));
    let exporter = Running::start(
        command(&dir)
            .args(["--collector.gpu", "--collector.process"])
            .envs(nvml.env()),
    );
    Node {
        exporter,
        nvml,
        _trainer,
        dir,
    }
}

pub fn node(lines: &str) -> Node {
    start(FakeNvml::new(&format!("driver 580\n{lines}")), "GPU-a")
}

impl Node {
    /// Whatever NVML does, the trainer is in every scrape.
    #[track_caller]
    pub fn when(&self, what: &str, holds: impl Fn(&Scrape) -> bool) -> Scrape {
        self.exporter.scrape_when(what, |scrape| {
            assert_eq!(scrape.value("allocated_bytes", &[]), Some(30.0));
            holds(scrape)
        })
    }

    pub fn healthy(&self) -> Scrape {
        self.when("every GPU", |scrape| scrape.succeeded("gpu"))
    }
}

pub fn of(scrape: &Scrape, name: &str, uuid: &str) -> Option<f64> {
    scrape.value(name, &[("uuid", uuid)])
}

#[track_caller]
pub fn assert_no_memory(scrape: &Scrape, uuid: &str) {
    let about = scrape
        .series
        .iter()
        .filter(|one| one.name.starts_with("gpu_") && one.label("uuid") == uuid);
    assert_eq!(
        about.map(|one| one.name.as_str()).collect::<Vec<_>>(),
        ["gpu_up", "gpu_info"]
    );
}
