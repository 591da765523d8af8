use askama::Template;
use gpulane_model::{Arch, Bar, GpuTimeline, Timeline};

use super::RunHead;
use crate::{Frame, links, parts, words};

#[derive(Template)]
#[template(path = "timeline.html")]
pub struct TimelinePage<'a> {
    pub frame: &'a Frame,
    pub head: RunHead<'a>,
    pub timeline: &'a Timeline,
}

struct Piece {
    x: f64,
    width: f64,
    tone: &'static str,
    href: String,
    title: String,
}

impl TimelinePage<'_> {
    fn length_ms(&self) -> u64 {
        (self.timeline.end_ms - self.timeline.start_ms).max(1)
    }

    fn percent(&self, ms: u64) -> f64 {
        100.0 * ms as f64 / self.length_ms() as f64
    }

    fn ticks(&self) -> Vec<String> {
        (0..=4).map(|quarter| words::duration(self.length_ms() / 4 * quarter)).collect()
    }

    /// Each with its architecture, in that order. Host-only steps have none.
    fn gpus(&self) -> Vec<(Option<Arch>, &GpuTimeline)> {
        let arch = |gpu: &GpuTimeline| {
            gpu.place.1.as_ref().and(gpu.tracks.iter().flatten().next()).map(|bar| bar.arch)
        };
        let mut gpus: Vec<_> = self.timeline.gpus.iter().map(|gpu| (arch(gpu), gpu)).collect();
        gpus.sort_by_key(|(arch, _)| (arch.is_none(), *arch));
        gpus
    }

    fn summary(&self, gpu: &GpuTimeline) -> String {
        let busy = self.percent(gpu.busy_ms.values().sum());
        format!("{}, {busy:.0}% busy", words::count(gpu.attempts, "attempt"))
    }

    /// What went wrong comes last, so that it is drawn on top.
    fn pieces(&self, track: &[Bar]) -> Vec<Piece> {
        let piece = |bar: &Bar| {
            let (state, took_ms) = (parts::outcome(bar.outcome), bar.end_ms - bar.start_ms);
            let others = match bar.attempts {
                1 => String::new(),
                count => format!(", and {} more", count - 1),
            };
            let width = self.percent(took_ms).max(if state.tone == "good" { 0.05 } else { 0.3 });
            Piece {
                x: self.percent(bar.start_ms - self.timeline.start_ms).min(100.0 - width),
                width,
                tone: state.tone,
                href: links::test(self.head.run.id, &bar.test, bar.arch),
                title: format!("{} {}{others}: {}", bar.test, state.word, words::duration(took_ms)),
            }
        };
        let mut pieces: Vec<Piece> = track.iter().map(piece).collect();
        pieces.sort_by_key(|piece| piece.tone != "good");
        pieces
    }
}
