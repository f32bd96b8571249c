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
    let mut notices = Vec::new();
    for gpu in &gpus.all {
        let title = format!("GPU {}: {}", gpu.index, gpu.name);
        match Breakdown::of(gpu, &trainers.live) {
            Some(parts) => drawn.push(
                Gpu::new(&gpu.uuid, title)
                    .part(Part::Model, parts.model)
                    .part(Part::NonModel, parts.non_model)
                    .part(Part::Cached, parts.cached)
                    .part(Part::Outside, parts.outside)
                    .part(Part::Unattributed, parts.unattributed)
                    .part(Part::Driver, parts.driver.unwrap_or(0))
                    .part(Part::Free, parts.free),
            ),
            None if gpu.up => {
                drawn.push(Gpu::new(&gpu.uuid, title).note(why_no_figures(gpu, &gpus.all)));
            }
            None => drawn.push(Gpu::new(&gpu.uuid, title)),
        }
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
