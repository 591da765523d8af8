//! Splitting the output of a process that runs many cases.
//!
//! The process writes a marker, then `+` if a case begins or `-` if not, then an event and a line
//! end. Each marker starts the clock again.

use std::time::Instant;

use gpulane_model::Log;

use super::message::Section;
use super::output::Output;

const EVENT_BYTES: usize = 16 << 20;
/// When a process's sections have kept this much, the later ones keep only their ends.
const KEPT_BYTES: usize = 8 << 20;
const SHORT_LOG_BYTES: usize = 1024;

pub(super) struct Sections {
    /// Its first byte occurs nowhere else in it.
    marker: Vec<u8>,
    /// The part of a marker and its event that has come.
    held: Vec<u8>,
    current: Output,
    started: Instant,
    kept_bytes: usize,
    is_closed: bool,
    done: Vec<Section>,
}

impl Sections {
    pub fn new(marker: &str) -> Self {
        Self {
            marker: marker.into(),
            held: Vec::new(),
            current: Output::default(),
            started: Instant::now(),
            kept_bytes: 0,
            is_closed: false,
            done: Vec::new(),
        }
    }

    /// `whole` gets everything but the events. If any came, says whether a case is now running.
    pub fn push(&mut self, mut bytes: &[u8], whole: &mut Output) -> Option<bool> {
        let mut is_in_case = None;
        while let Some((&byte, rest)) = bytes.split_first() {
            match self.marker.get(self.held.len()) {
                Some(&expected) if byte == expected => self.held.push(byte),
                Some(_) if self.held.is_empty() => {
                    let end = bytes.iter().position(|byte| *byte == self.marker[0]);
                    let text;
                    (text, bytes) = bytes.split_at(end.unwrap_or(bytes.len()));
                    self.current.push(text);
                    whole.push(text);
                    continue;
                }
                Some(_) => {
                    self.release_held(whole);
                    continue;
                }
                None if byte == b'\n' => {
                    let line = self.held.split_off(self.marker.len());
                    self.held.clear();
                    if let Some((clock, event)) = line.split_first().filter(|_| !self.is_closed) {
                        is_in_case = Some(*clock == b'+');
                        self.cut(String::from_utf8_lossy(event).into());
                    }
                }
                None if self.held.len() < EVENT_BYTES => self.held.push(byte),
                None => self.release_held(whole),
            }
            bytes = rest;
        }
        is_in_case
    }

    pub fn ignore_later_events(&mut self) {
        self.is_closed = true;
    }

    fn release_held(&mut self, whole: &mut Output) {
        self.current.push(&self.held);
        whole.push(&self.held);
        self.held.clear();
    }

    fn cut(&mut self, event: String) {
        let (output_bytes, Log(mut log), _) = std::mem::take(&mut self.current).finish();
        if self.kept_bytes > KEPT_BYTES && log.len() > SHORT_LOG_BYTES {
            let notice =
                format!("[gpulane: {} bytes left out]\n", output_bytes - SHORT_LOG_BYTES as u64);
            log = [notice.as_bytes(), &log[log.len() - SHORT_LOG_BYTES..]].concat();
        }
        self.kept_bytes += log.len();
        let duration_ms =
            std::mem::replace(&mut self.started, Instant::now()).elapsed().as_millis();
        self.done.push(Section {
            output_bytes,
            log: Log(log),
            duration_ms: duration_ms as u64,
            event,
        });
    }

    /// The last one has no event.
    pub fn finish(mut self, whole: &mut Output) -> Vec<Section> {
        self.release_held(whole);
        self.kept_bytes = 0;
        self.cut(String::new());
        self.done
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sections_do_not_depend_on_where_the_output_is_split() {
        let output = b"a\0m\0mk+one\nb\n\0\0mk-two\nc\0m";
        for split in 0..=output.len() {
            let (mut sections, mut whole) = (Sections::new("\0mk"), Output::default());
            let first = sections.push(&output[..split], &mut whole);
            assert_eq!(sections.push(&output[split..], &mut whole).or(first), Some(false));
            let sections = sections.finish(&mut whole);
            let found: Vec<_> = sections.iter().map(|one| (&one.log.0[..], &*one.event)).collect();
            assert_eq!(found, [(&b"a\0m"[..], "one"), (b"b\n\0", "two"), (b"c\0m", "")]);
            assert_eq!(whole.finish().1.0, b"a\0mb\n\0c\0m");
        }
    }
}
