//! The pictures of one run's stretches: memory over time, the blocks at its highest point, and chunks.

use super::{blocks, lanes, timeline};
use crate::draw::lead;
use highwater_analysis::fold::Timeline;
use highwater_analysis::run::Run;
use highwater_analysis::summary::{Moment, Source, Stretch};
use maud::{Markup, html};

pub struct Pictures<'a> {
    run: &'a Run,
    /// A recording's own timelines have times and no blocks. These are the timelines of its evidence.
    traced: Option<Run>,
}

impl<'a> Pictures<'a> {
    pub fn of(run: &'a Run) -> Self {
        let is_recording = run.summary.source == Source::Recording;
        Self {
            run,
            traced: is_recording.then(|| run.traced(&run.summary)),
        }
    }

    pub fn all(&self) -> Markup {
        html! { @for timeline in &self.run.timelines { (self.draw(timeline)) } }
    }

    pub fn draw(&self, timeline: &Timeline) -> Markup {
        let Run { names, summary, .. } = self.run;
        html! {
            (timeline::chart(timeline, names))
            @if let Some((run, traced)) = self.with_blocks(timeline.stretch) {
                (blocks::chart(traced, &run.names, self.traced.is_some()))
            }
            @if let Some(totals) = &summary.chunks { (lanes::chart(timeline, names, totals)) }
        }
    }

    /// A moment's largest blocks as a table, unless a picture has them all.
    pub fn undrawn_blocks(&self, when: &str, moment: &Moment) -> Markup {
        let stretch = moment.at.stretch;
        let is_drawn = self.run.timelines.iter().any(|it| it.stretch == stretch)
            && self
                .with_blocks(stretch)
                .is_some_and(|it| !it.1.misses_peak);
        html! { @if !is_drawn { (lead::blocks(when, moment)) } }
    }

    fn with_blocks(&self, stretch: Stretch) -> Option<(&Run, &Timeline)> {
        let run = self.traced.as_ref().unwrap_or(self.run);
        let mut timelines = run.timelines.iter();
        Some((
            run,
            timelines.find(|it| it.stretch == stretch && !it.blocks.is_empty())?,
        ))
    }
}
