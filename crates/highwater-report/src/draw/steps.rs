//! A chart of each step's peak, and of the baseline that it ended on.

use super::bar::key;
use super::chart::{SIZE, canvas, plot, rectangle, round_spacing, rounded, ruler, y};
use super::page::figure;
use highwater_analysis::summary::{Step, Summary};
use highwater_analysis::words::text::{bytes, duration};
use maud::{Markup, html};

const HEIGHT: u32 = 180;
const MAX_COLUMNS: u64 = 150;
const MAX_LABELS: u64 = 10;

/// The axis is the steps' numbers, so steps that the file lacks leave a gap.
pub fn chart(title: &str, summary: &Summary) -> Markup {
    let steps = &summary.steps;
    let numbers = || steps.iter().map(|step| step.step);
    let most = steps.iter().filter_map(|step| step.peak_bytes).max();
    let (Some(most), Some(first), Some(last)) = (most, numbers().min(), numbers().max()) else {
        return html! {};
    };
    let per_column = (last - first) / MAX_COLUMNS + 1;
    let column = |step: u64| (step - first) / per_column;
    // The highest step of a column stands for it, so that no spike is lost.
    let columns: Vec<&Step> = (steps.chunk_by(|a, b| column(a.step) == column(b.step)))
        .filter_map(|run| run.iter().max_by_key(|step| step.peak_bytes))
        .collect();
    let width = column(last) + 1;
    let pitch = SIZE / width.max(5) as f64;
    let middle = |step: u64| rounded(pitch * (column(step) as f64 + 0.5));
    let ends = (columns.iter())
        .filter_map(|it| Some(format!("{},{} ", middle(it.step), y(it.end_bytes?, most))));
    // Gaps between thin bars would only shimmer.
    let gap = if width > 50 { 0.0 } else { pitch * 0.2 };
    let shapes = html! {
        @for step in &columns {
            @let peak = y(step.peak_bytes.unwrap_or(0), most);
            @let model = y(step.peak_model_bytes.unwrap_or(0), most);
            @let (left, width) = (pitch * column(step.step) as f64 + gap / 2.0, pitch - gap + 0.4);
            @let rest = step.peak_model_bytes.map_or("from-unknown", |_| "non-model");
            g.failed[!step.finished].dense[gap == 0.0] {
                title { (tooltip(step)) }
                path class=(rest) d=(rectangle(left, peak, width, model - peak)) {}
                path.model d=(rectangle(left, model, width, SIZE - model)) {}
            }
        }
        @let line: String = ends.collect();
        @if !line.is_empty() { path.baseline d={ "M" (line) } {} }
    };
    let spacing = round_spacing(last - first, MAX_LABELS);
    let labels = (first.div_ceil(spacing)..=last / spacing).map(|tick| tick * spacing);
    let content = html! {
        (plot(most, HEIGHT, canvas(title, shapes)))
        (ruler(labels.map(|step| (middle(step), step.to_string()))))
        p.keys {
            (key("model", "model data")) (key("non-model", "non-model data"))
            (key("stroke", "left at the step's end"))
        }
    };
    let finished = steps.iter().filter(|step| step.finished).count() as u64;
    let hint = match summary.finished_steps.filter(|&all| all > finished) {
        Some(all) => format!("the peak of each; the file has {finished} of the run's {all} steps"),
        None => "the peak of each".into(),
    };
    figure(title, &hint, content)
}

fn tooltip(step: &Step) -> String {
    let facts = [
        Some(format!("step {}", step.step)),
        step.peak_bytes.map(|peak| format!("peak {}", bytes(peak))),
        step.end_bytes.map(|end| format!("ended at {}", bytes(end))),
        step.seconds.map(duration),
        (!step.finished).then(|| "didn't finish".into()),
    ];
    facts.into_iter().flatten().collect::<Vec<_>>().join("\n")
}
