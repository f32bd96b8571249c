//! The top of the live page: what is wrong with the node and its runs, and the trainer that is
//! nearest to running out.

use super::launch::Launch;
use super::node::{Gpu, Node, Part};
use super::trainer::{NEARLY_FULL, Trainer};
use crate::draw::lead::{finding_text, prose};
use highwater_analysis::ranks::RankSet;
use highwater_analysis::words::text::{age, bytes, count, fraction, plain};
use highwater_status::ExitReason;
use maud::{Markup, html};

/// How many runs are listed for each kind of trouble, so that every kind fits on one screen.
const MAX_OF_A_KIND: usize = 3;

/// One line about a run. The rank that it names has a card.
struct Entry<'a> {
    trainer: &'a Trainer<'a>,
    /// The class that gives its colour.
    tone: &'static str,
    text: Markup,
    /// The run's other ranks that have the same trouble.
    others: RankSet,
}

pub struct Attention<'a> {
    node: &'a Node<'a>,
    /// The noun for each kind of trouble, and its entries with the most urgent first.
    kinds: [(&'static str, Vec<Entry<'a>>); 4],
    nearest: Option<Entry<'a>>,
    running: usize,
}

impl<'a> Attention<'a> {
    pub fn of(node: &'a Node, launches: &'a [Launch<'a>]) -> Self {
        let trainers = launches.iter().flat_map(|launch| &launch.ranks);
        let running: Vec<_> = trainers.filter(|it| it.is_running()).collect();
        let rooms = running
            .iter()
            .filter_map(|&it| Some((it, it.least_room()?)));
        let nearest = rooms.min_by(|(_, a), (_, b)| a.share().total_cmp(&b.share()));
        let nearest = nearest.filter(|(_, room)| !room.is_nearly_full());
        Self {
            node,
            kinds: [
                ("death", launches.iter().filter_map(death).collect()),
                ("nearly full run", entries(launches, "bad", nearly_full)),
                ("fault", entries(launches, "", fault)),
                ("stalled run", entries(launches, "bad", stall)),
            ],
            nearest: nearest.map(|(trainer, room)| Entry {
                trainer,
                tone: "quiet",
                text: html! { b { "Nearest to running out:" } " " (trainer.left(&room)) },
                others: RankSet::default(),
            }),
            running: running.len(),
        }
    }

    /// The entries that are shown, each with a word for its kind.
    fn shown(&self) -> impl Iterator<Item = (&str, &Entry<'a>)> {
        let troubles = self.kinds.iter().flat_map(|(noun, entries)| {
            (entries.iter().take(MAX_OF_A_KIND)).map(move |entry| (*noun, entry))
        });
        troubles.chain(self.nearest.iter().map(|entry| ("nearest", entry)))
    }

    /// The trainers that the section names.
    pub fn named(&self) -> impl Iterator<Item = &'a Trainer<'a>> {
        self.shown().map(|(_, entry)| entry.trainer)
    }

    pub fn section(&self) -> Markup {
        let Node { notices, gpus, .. } = self.node;
        let gpus: Vec<_> = gpus.iter().filter_map(gpu_trouble).collect();
        let is_calm = notices.is_empty()
            && gpus.is_empty()
            && self.kinds.iter().all(|(_, entries)| entries.is_empty());
        // A lone healthy trainer's card says it all.
        if is_calm && self.running < 2 {
            return html! {};
        }
        let totals = self.kinds.iter().map(|(noun, all)| (*noun, all.len()));
        let more: Vec<_> = (totals.chain([("GPU", gpus.len())]))
            .filter(|&(_, total)| total > MAX_OF_A_KIND)
            .map(|(noun, total)| count((total - MAX_OF_A_KIND) as u64, &format!("more {noun}")))
            .collect();
        html! {
            section #attention {
                div.title {
                    h2 { @if is_calm { "Nothing needs attention" } @else { "Needs attention" } }
                    @if !more.is_empty() { " " span.muted { "also " (more.join(", ")) ", below" } }
                }
                @for notice in notices { p.alert { (plain(notice)) } }
                @for text in gpus.iter().take(MAX_OF_A_KIND) { p.alert.bad { (text) } }
                @for (noun, entry) in self.shown() { (entry.draw(noun)) }
            }
        }
    }
}

impl Entry<'_> {
    fn draw(&self, noun: &str) -> Markup {
        let trainer = self.trainer;
        html! {
            p id=(trainer.id(&noun.replace(' ', "-"))) class={ "alert " (self.tone) } {
                b { (trainer.link(&trainer.run.summary.title())) }
                span.muted.who {
                    " pid " (trainer.status.pid)
                    @if self.others.count() > 0 { ", and " (self.others) " too" } " "
                }
                (self.text)
            }
        }
    }
}

/// An entry for each launch in which `trouble` finds a running rank. It gives an urgency and a text.
fn entries<'a>(
    launches: &'a [Launch<'a>],
    tone: &'static str,
    trouble: fn(&Trainer) -> Option<(f64, Markup)>,
) -> Vec<Entry<'a>> {
    let of_launch = |launch: &'a Launch<'a>| {
        let running = launch.ranks.iter().filter(|rank| rank.is_running());
        let mut found: Vec<_> = running.filter_map(|it| Some((trouble(it)?, it))).collect();
        found.sort_by(|a, b| b.0.0.total_cmp(&a.0.0));
        let others = found.iter().skip(1).map(|it| it.1.status.rank).collect();
        let ((urgency, text), trainer) = found.into_iter().next()?;
        let entry = Entry {
            trainer,
            tone,
            text,
            others,
        };
        Some((urgency, entry))
    };
    let mut entries: Vec<_> = launches.iter().filter_map(of_launch).collect();
    entries.sort_by(|a, b| b.0.total_cmp(&a.0));
    entries.into_iter().map(|it| it.1).collect()
}

fn death<'a>(launch: &'a Launch<'a>) -> Option<Entry<'a>> {
    let trainer = launch.cause_of_death()?;
    let summary = &trainer.run.summary;
    let exit = summary.bad_exit()?;
    let cause = summary.findings.iter().find(|it| match exit.reason {
        ExitReason::OutOfMemory => it.explains_running_out(),
        // The kernel kills a job that has leaked the host's memory.
        ExitReason::Killed => it.is_leak(),
        _ => false,
    });
    let may_be_meant = !summary.has_died_of_fault();
    let text = html! {
        b {
            @if may_be_meant { "Stopped " } @else { "Died " }
            (age(trainer.now - trainer.run.ended_at)) " ago"
        }
        @if let Some(device) = trainer.leading_device() { " on " (trainer.physical_name(device)) }
        ": " (exit.verdict()) (exit.at.suffix()) "."
        @if let Some(request) = exit.request(summary.fatal_failure()) { " " (prose(&request)) "." }
        @if may_be_meant { " Ctrl-C, a scheduler or the kernel's out-of-memory killer can do that." }
        @for sentence in launch.aftermath() { " " (sentence) }
        @if let Some(finding) = cause { span.line { (finding_text(finding)) } }
    };
    Some(Entry {
        trainer,
        tone: if may_be_meant { "" } else { "bad" },
        text,
        others: RankSet::default(),
    })
}

fn nearly_full(trainer: &Trainer) -> Option<(f64, Markup)> {
    let room = trainer.least_room().filter(|it| it.is_nearly_full())?;
    let text = html! { b { "Nearly full:" } " " (trainer.left(&room)) };
    Some((-room.share(), text))
}

fn fault(trainer: &Trainer) -> Option<(f64, Markup)> {
    if let Some(fault) = trainer.fault() {
        let rate = fault.bytes_per_step.unwrap_or(0);
        return Some((rate as f64, finding_text(fault)));
    }
    let rise = trainer.run.summary.possible_leak()?;
    Some((0.0, html! { b { "Possible leak:" } " " (rise) "." }))
}

fn stall(trainer: &Trainer) -> Option<(f64, Markup)> {
    let text = html! { b { "Stalled:" } " " (trainer.stall()?) "." };
    Some((trainer.idle(), text))
}

/// Says so if a GPU is silent, or if programs other than the trainers have filled it.
fn gpu_trouble(gpu: &Gpu) -> Option<Markup> {
    // A note explains why the figures are missing, or why they look alarming.
    if gpu.note.is_some() {
        return None;
    }
    let title = html! { b { (plain(&gpu.title)) } };
    if gpu.parts.is_empty() {
        return Some(html! { (title) " isn't answering." });
    }
    let [free, foreign] = [Part::Free, Part::Unattributed].map(|part| gpu.bytes(part));
    let share = |part| fraction(part, gpu.capacity());
    (share(free) < NEARLY_FULL && share(foreign) > NEARLY_FULL).then(|| {
        html! {
            (title) " has only " (bytes(free)) " free. Programs that Highwater doesn't measure hold "
            (bytes(foreign)) ", and " code { "nvidia-smi" } " names them."
        }
    })
}
