//! Sends back the files that a test left in its output folder.

use std::fs::File;
use std::io;
use std::path::Path;

use gpulane_model::protocol::JobReport;
use gpulane_model::{Attachment, Outcome, limits};

use crate::artifacts::{Artifacts, digest_of, until_answered};
use crate::lane::Cancel;
use crate::scratch::Scratch;

/// Trouble here is noted on the attempt, and never changes its outcome.
pub(crate) async fn attach(
    mut report: JobReport,
    folder: Scratch,
    artifacts: &dyn Artifacts,
    mut cancel: Cancel,
) -> JobReport {
    let path = folder.path().to_owned();
    let listed = tokio::task::spawn_blocking(move || list(&path)).await;
    let (found, mut notes) = listed.unwrap_or_default();
    let mut attached = Vec::new();
    for file in found {
        let path = folder.path().join(&file.name);
        let uploaded = tokio::select! {
            uploaded = until_answered(|| artifacts.upload(&file.digest, &path)) => uploaded,
            () = cancel.requested() => Err(io::Error::other("the job was stopped")),
        };
        match uploaded {
            Ok(()) => attached.push(file),
            Err(error) => notes.push(format!("{} was not kept: {error}", file.name)),
        }
    }
    // Of a job's many tests, the files most likely belong to the first that did not pass.
    let telling = report.cases.iter().position(|case| case.outcome != Outcome::Passed);
    if let Some(case) = report.cases.get_mut(telling.unwrap_or(0)) {
        case.attachments = attached;
        case.notes.extend(notes);
    }
    report
}

/// Regular files only: a link could lead to anything that the worker can read.
fn list(folder: &Path) -> (Vec<Attachment>, Vec<String>) {
    let (mut files, mut left_out, mut room_bytes) = (Vec::new(), 0, limits::ATTACHMENT_BYTES);
    let walk =
        walkdir::WalkDir::new(folder).follow_root_links(false).min_depth(1).sort_by_file_name();
    for entry in
        walk.into_iter().filter(|entry| !entry.as_ref().is_ok_and(|e| e.file_type().is_dir()))
    {
        let attachment = || {
            let entry = entry.as_ref().ok()?;
            let fits =
                files.len() < limits::ATTACHMENTS && entry.metadata().ok()?.len() <= room_bytes;
            let name = entry.path().strip_prefix(folder).ok()?.to_str()?.to_owned();
            let file = (fits && entry.file_type().is_file()).then(|| File::open(entry.path()))?;
            let (digest, bytes) = digest_of(&file.ok()?).ok()?;
            Some(Attachment { name, bytes, digest })
        };
        match attachment() {
            Some(file) => {
                room_bytes = room_bytes.saturating_sub(file.bytes);
                files.push(file);
            }
            None => left_out += 1,
        }
    }
    let (most, most_mib) = (limits::ATTACHMENTS, limits::ATTACHMENT_BYTES >> 20);
    let note = format!(
        "left out {left_out} of its output files: only readable, regular files are kept, up to {most} and {most_mib} MiB"
    );
    (files, Vec::from_iter((left_out > 0).then_some(note)))
}
