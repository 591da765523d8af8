//! The annotations of Buildbot's annotated steps: lines that start with `@@@`, with fields split
//! at `@`.

use gpulane_model::{Run, Verdict};

use super::text;
use crate::exit::Exit;

/// The width of a step's name in Buildbot's database.
const NAME_CHARACTERS: usize = 50;

pub fn opening(run: &Run, link: Option<&str>) -> String {
    let name = format!("gpulane {} {}", run.suite, run.variant);
    let name: String =
        text::plain(name.trim()).replace('@', "_").chars().take(NAME_CHARACTERS).collect();
    let link =
        link.map(|url| format!("@@@STEP_LINK@run {}@{}@@@\n", run.id, url.replace('@', "%40")));
    format!("@@@BUILD_STEP {name}@@@\n{}", link.unwrap_or_default())
}

pub fn closing(run: &Run, exit: Exit) -> String {
    let mut lines = String::new();
    for arch in &run.archs {
        let counts = (Verdict::ALL.iter().map(|&verdict| (verdict, arch.counts.of(verdict))))
            .filter(|&(verdict, count)| count > 0 || verdict == Verdict::Passed)
            .map(|(verdict, count)| format!("{count} {}", text::verdict_words(verdict)));
        lines +=
            &format!("@@@STEP_TEXT@{}: {}@@@\n", arch.arch, counts.collect::<Vec<_>>().join(", "));
    }
    let has_blemish = run.counts().count(|v| v.is_failure() || v == Verdict::Flaky) > 0;
    lines
        + match exit {
            Exit::Success if has_blemish => "@@@STEP_WARNINGS@@@\n",
            Exit::Success => "",
            Exit::TestFailed => "@@@STEP_FAILURE@@@\n",
            // Not the commit's fault.
            _ => "@@@STEP_EXCEPTION@@@\n",
        }
}
