//! The page that `highwater-exporter` serves at `/`.

mod attention;
mod card;
mod gpus;
mod launch;
mod listings;
mod node;
mod trainer;

pub use node::{Gpu, Node, Part};

use crate::draw::page::Page;
use attention::Attention;
use highwater_analysis::words::text::{count, date, plain};
use highwater_status::Status;
use launch::Launch;
use maud::{Markup, html};
use trainer::Trainer;

/// How many running trainers are drawn in full. The others have a row in a table. This leaves room
/// for all that the top of the page can name.
const MAX_CARDS: usize = 16;
/// How many of the latest deaths of runs are drawn in full.
const MAX_DEATH_CARDS: usize = 4;

/// Draws a node as one HTML page, to be served as `text/html; charset=utf-8`.
///
/// The page fetches its own URL every two seconds and updates itself in place. It loads nothing
/// else, and always says how old its figures are.
///
/// ```
/// use highwater_report::live::{Gpu, Node, Part, page};
/// use highwater_status::Status;
///
/// let mut trainer = Status::default();
/// trainer.run = "gpt2".into();
/// let gpu = Gpu::new("GPU-5d1f", "GPU 0: NVIDIA H100").part(Part::Free, 80 << 30);
///
/// let html = page(&Node::new(trainer.written_at).trainers([&trainer]).gpus([gpu]));
/// assert!(html.contains("gpt2") && html.contains("80.0 GiB"));
/// ```
pub fn page(node: &Node<'_>) -> String {
    let launches = Launch::all(node);
    let trainers = launches.iter().flat_map(|launch| &launch.ranks);
    let mut running: Vec<_> = trainers.filter(|it| it.is_running()).collect();
    running.sort_by_key(|it| (&it.status.run, it.status.rank, &it.status.trainer));
    let deaths = launches.iter().filter_map(Launch::cause_of_death);
    let deaths: Vec<_> = deaths.take(MAX_DEATH_CARDS).collect();
    let attention = Attention::of(node, &launches);
    choose_cards(&running, &deaths, &attention);

    let main = html! {
        (attention.section())
        @if running.is_empty() { (welcome()) }
        @if running.len() > 1 { (listings::running(&running)) }
        (gpus::section(&node.gpus, &running))
        @for trainer in running.iter().chain(&deaths).filter(|it| it.has_card.get()) {
            (card::section(trainer))
        }
        (listings::exits(&launches))
    };
    let title = match &running[..] {
        [only] => plain(&only.status.run),
        _ => count(running.len() as u64, "trainer"),
    };
    let page = Page {
        title,
        banner: Some(banner()),
        header: header(node),
        main,
        script: Some(include_str!("live/refresh.js")),
    };
    page.into_string()
}

/// Gives cards to the latest deaths, and to the running trainers that need attention most.
fn choose_cards<'a>(running: &[&Trainer<'a>], deaths: &[&Trainer<'a>], attention: &Attention<'a>) {
    attention.named().for_each(|it| it.has_card.set(true));
    let mut running = running.to_vec();
    running.sort_by_cached_key(|trainer| (!trainer.has_card.get(), trainer.is_well()));
    (running.iter().take(MAX_CARDS).chain(deaths)).for_each(|it| it.has_card.set(true));
}

/// What a reader sees if the script doesn't run. The script replaces the text, or hides it.
fn banner() -> Markup {
    html! {
        p #stale role="alert" {
            "This page can't update itself, because its script is blocked. Its figures are from \
             the time at the top: reload it for newer ones."
        }
    }
}

fn header(node: &Node) -> Markup {
    let host = |status: &&Status| plain(&status.host);
    html! {
        span.muted { (node.trainers.iter().map(host).min().unwrap_or_default()) } " "
        span.muted.push #time { @if let Some(now) = date(node.now) { "Figures of " (now) } } " "
        span #age {} " "
        @if let Some(path) = &node.metrics_path { a #metrics href=(path) { "Metrics" } }
    }
}

fn welcome() -> Markup {
    html! {
        section #welcome {
            h2 { "No trainer is running" }
            p.muted {
                "A job appears here within seconds. Start a PyTorch script with "
                code { "python -m highwater train.py" } ", or wrap a Rust trainer's work in "
                code { "highwater::run" } ". To try it, start " code { "highwater-demo --listen off" }
                ". If your job is missing, check that its " code { "HIGHWATER_DIR" }
                " is the exporter's " code { "--status.dir" } ", and that any container shares that directory."
            }
        }
    }
}
