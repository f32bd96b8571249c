//! The page at `/`.

use crate::collector::Snapshot;

/// The live page.
#[cfg(feature = "page")]
pub fn html(snapshot: &Snapshot, telemetry_path: &str) -> String {
    use crate::breakdown::Breakdown;
    use crate::trainers::Skip;
    use highwater_report::live::{self, Gpu, Node, Part};

    let Snapshot { trainers, gpus, .. } = snapshot;
    let mut drawn = Vec::new();
    let mut notices = Vec::from_iter(why_no_gpus(snapshot));
    for gpu in &gpus.all {
        let title = format!("GPU {}: {}", gpu.index, gpu.name);
        let mut shown = Gpu::new(&gpu.uuid, title);
        if gpu.memory.is_some_and(|memory| memory.counts_file_cache) {
            shown = shown.note("The operating system's file cache counts as unattributed.");
        }
        drawn.push(match Breakdown::of(gpu, &trainers.live) {
            Some(parts) => shown
                .part(Part::Model, parts.model)
                .part(Part::NonModel, parts.non_model)
                .part(Part::Cached, parts.cached)
                .part(Part::Outside, parts.outside)
                .part(Part::Unattributed, parts.unattributed)
                .part(Part::Driver, parts.driver.unwrap_or(0))
                .part(Part::Free, parts.free),
            None if gpu.up => shown.note(why_no_figures(gpu, &gpus.all)),
            None => shown,
        });
    }
    if !trainers.complete {
        notices.push(
            "A status directory can't be read in full. The exporter's log says why.".to_owned(),
        );
    }
    for (skip, count) in Skip::ALL.into_iter().zip(trainers.skipped) {
        if count > 0 {
            notices.push(format!(
                "Status files left out as {}: {count}. The exporter's log names them.",
                skip.as_str()
            ));
        }
    }
    let node = Node::new(highwater_status::unix_now())
        .trainers(trainers.all())
        .gpus(drawn)
        // A relative link keeps the prefix of a proxy.
        .metrics_path(format!(".{telemetry_path}"));
    live::page(&notices.into_iter().fold(node, Node::notice))
}

/// Why GPUs are missing from the page. A machine that has no driver and uses no GPU misses none.
#[cfg(feature = "page")]
fn why_no_gpus(Snapshot { trainers, gpus, .. }: &Snapshot) -> Option<String> {
    use crate::nvml::DriverFailure;

    if gpus.paused.is_some() {
        let text = "No GPU is shown, because NVML is paused. When the maintenance is over, remove \
                    the file .pause-nvml from the status directory.";
        return Some(text.into());
    }
    let mut devices = trainers.live.iter().flat_map(|status| &status.devices);
    match gpus.failure.as_ref()? {
        DriverFailure::Broken(cause) => Some(format!(
            "NVIDIA's driver is failing: {cause}. See what nvidia-smi and dmesg say."
        )),
        DriverFailure::NotInstalled => {
            let text = "No GPU is shown, because the exporter can't load NVML. If it runs in a \
                        container, give that container the GPUs.";
            devices.any(|it| it.uuid.is_some()).then(|| text.into())
        }
    }
}

/// Why a GPU that answers has no memory figures.
#[cfg(feature = "page")]
fn why_no_figures(gpu: &crate::nvml::Gpu, all: &[crate::nvml::Gpu]) -> String {
    let prefix = format!("{}:", gpu.index);
    match all
        .iter()
        .find(|other| other.shared_with.contains(&gpu.uuid))
    {
        Some(other) => format!("It shares the memory of GPU {}.", other.index),
        None if all.iter().any(|other| other.index.starts_with(&prefix)) => {
            "It is divided into the MIG instances below.".into()
        }
        None => "Its driver gives no memory figures. It may share the host's memory.".into(),
    }
}

/// Without the live page, a link to the metrics.
#[cfg(not(feature = "page"))]
pub fn html(_: &Snapshot, telemetry_path: &str) -> String {
    let link = telemetry_path.replace('&', "&amp;").replace('"', "&quot;");
    format!("<!doctype html><title>Highwater</title><a href=\".{link}\">Metrics</a>\n")
}
