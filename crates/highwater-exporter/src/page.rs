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
            // It is divided into MIG instances, or shares the host's memory.
            None if gpu.up => {}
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
        .metrics_path(telemetry_path);
    live::page(&notices.into_iter().fold(node, Node::notice))
}

/// Without the live page, a link to the metrics.
#[cfg(not(feature = "page"))]
pub fn html(_: &Snapshot, telemetry_path: &str) -> String {
    let link = telemetry_path.replace('&', "&amp;").replace('"', "&quot;");
    format!("<!doctype html><title>Highwater</title><a href=\".{link}\">Metrics</a>\n")
}
