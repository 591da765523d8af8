//! Results on their way to the store. They wait on disk, so they outlive a killed worker and cost
//! no memory while the store is away. A flock on the folder proves that its owner is alive.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use gpulane_model::WorkerId;
use gpulane_model::protocol::JobReport;

/// One segment is one request, so this bounds a request too.
const SEGMENT_BYTES: usize = 4 << 20;
const LEASE_FILE: &str = "lease";

#[derive(Debug, thiserror::Error)]
#[error("cannot keep results in {}: {cause}", folder.display())]
pub struct SpoolError {
    folder: PathBuf,
    cause: io::Error,
}

#[derive(Debug)]
pub struct Spool {
    folder: PathBuf,
    _owner_lock: File,
    /// Numbers of the files that hold reports, oldest first.
    segments: VecDeque<u64>,
    next_segment: u64,
    /// The newest segment while it may still grow, and its size.
    open: Option<(File, usize)>,
    /// The leases of dead workers whose reports were adopted.
    former_leases: Vec<WorkerId>,
}

impl Spool {
    /// Makes a new spool under `parent`, with a name that no other has had.
    pub fn create(parent: &Path) -> Result<Self, SpoolError> {
        let create = || {
            fs::create_dir_all(parent)?;
            // Hidden until it is locked, or another process would take it for an orphan.
            let draft = tempfile::Builder::new().prefix(".").rand_bytes(20).tempdir_in(parent)?;
            let lock = File::open(&draft)?;
            lock.lock()?;
            let name = draft.path().file_name().unwrap_or_default().to_string_lossy();
            let folder = parent.join(name.trim_start_matches('.'));
            fs::rename(&draft, &folder)?;
            Self::open(folder, lock)
        };
        create().map_err(error_in(parent))
    }

    /// Takes over the spools under `parent` whose owners have died.
    pub fn orphans(parent: &Path) -> Vec<Self> {
        let entries = fs::read_dir(parent).into_iter().flatten().flatten();
        let published = entries.filter(|e| !e.file_name().as_encoded_bytes().starts_with(b"."));
        let take_over = |folder: PathBuf| {
            let lock = File::open(&folder).ok()?;
            lock.try_lock().ok()?;
            Self::open(folder, lock).ok()
        };
        published.filter_map(|entry| take_over(entry.path())).collect()
    }

    fn open(folder: PathBuf, lock: File) -> io::Result<Self> {
        let names = fs::read_dir(&folder)?.flatten().map(|entry| entry.file_name());
        let mut segments: Vec<u64> = names.filter_map(|name| name.to_str()?.parse().ok()).collect();
        segments.sort_unstable();
        let next_segment = segments.last().map_or(0, |last| last + 1);
        Ok(Self {
            folder,
            _owner_lock: lock,
            segments: segments.into(),
            next_segment,
            open: None,
            former_leases: Vec::new(),
        })
    }

    pub fn name(&self) -> String {
        self.folder.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// A place for its owner's other files, which go when the spool does.
    pub(crate) fn scratch(&self) -> PathBuf {
        self.folder.join("scratch")
    }

    /// Takes on the reports of a worker that died.
    pub fn adopt(&mut self, orphan: Self) -> Result<(), SpoolError> {
        self.open = None;
        for segment in &orphan.segments {
            let to = self.folder.join(self.next_segment.to_string());
            fs::rename(orphan.folder.join(segment.to_string()), to)
                .map_err(error_in(&self.folder))?;
            self.segments.push_back(self.next_segment);
            self.next_segment += 1;
        }
        let lease = fs::read_to_string(orphan.folder.join(LEASE_FILE)).unwrap_or_default();
        self.former_leases.extend(lease.parse::<WorkerId>());
        orphan.remove()
    }

    /// Lets a successor end this lease, and not wait for it to run out.
    pub(crate) fn note_lease(&self, lease: WorkerId) -> Result<(), SpoolError> {
        fs::write(self.folder.join(LEASE_FILE), lease.to_string()).map_err(error_in(&self.folder))
    }

    /// Those whose reports have all been acknowledged.
    pub(crate) fn take_former_leases(&mut self) -> Vec<WorkerId> {
        if self.is_empty() { std::mem::take(&mut self.former_leases) } else { Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.segments.is_empty()
    }

    /// Whether it holds more than one request's worth.
    pub(crate) fn is_backed_up(&self) -> bool {
        self.segments.len() > 1
    }

    /// Not synced to the disk: after a power cut the store still has the job, and runs it again.
    pub fn append(&mut self, report: &JobReport) -> Result<(), SpoolError> {
        let mut append = || {
            let mut line = serde_json::to_vec(report)?;
            line.push(b'\n');
            // Taken out, so that nothing is written after a line that failed half-way.
            let (mut file, size) = match self.open.take() {
                Some((file, size)) if size < SEGMENT_BYTES => (file, size),
                _ => {
                    let file = File::create(self.folder.join(self.next_segment.to_string()))?;
                    self.segments.push_back(self.next_segment);
                    self.next_segment += 1;
                    (file, 0)
                }
            };
            file.write_all(&line)?;
            self.open = Some((file, size + line.len()));
            Ok(())
        };
        append().map_err(error_in(&self.folder))
    }

    /// The oldest batch, which stays until it is acknowledged.
    pub fn oldest(&mut self) -> Result<Option<Vec<JobReport>>, SpoolError> {
        let Some(segment) = self.segments.front() else { return Ok(None) };
        if self.segments.len() == 1 {
            self.open = None;
        }
        let path = self.folder.join(segment.to_string());
        let bytes = fs::read(path).map_err(error_in(&self.folder))?;
        // A line torn by a crash is left out: its test has no result, and is treated so.
        Ok(Some(
            serde_json::Deserializer::from_slice(&bytes)
                .into_iter()
                .map_while(Result::ok)
                .collect(),
        ))
    }

    pub fn acknowledge_oldest(&mut self) -> Result<(), SpoolError> {
        let Some(segment) = self.segments.pop_front() else { return Ok(()) };
        fs::remove_file(self.folder.join(segment.to_string())).map_err(error_in(&self.folder))
    }

    /// Call it once the store knows that this spool's owner is done.
    pub fn remove(&self) -> Result<(), SpoolError> {
        crate::scratch::remove_tree(&self.folder).map_err(error_in(&self.folder))
    }
}

fn error_in(folder: &Path) -> impl FnOnce(io::Error) -> SpoolError + '_ {
    |cause| SpoolError { folder: folder.to_owned(), cause }
}

#[cfg(test)]
mod tests {
    use gpulane_model::{AttemptId, RunId};

    use super::*;

    fn report(job: u32) -> JobReport {
        let attempt = AttemptId { run: RunId(1), job, fence: 1 };
        JobReport {
            attempt,
            devices: Vec::new(),
            driver: None,
            cases: Vec::new(),
            unconfirmed: None,
        }
    }

    #[test]
    fn a_batch_stays_until_acknowledged_and_takes_no_later_report_with_it() {
        let parent = tempfile::tempdir().unwrap();
        let mut spool = Spool::create(parent.path()).unwrap();
        spool.append(&report(1)).unwrap();
        assert_eq!(spool.oldest().unwrap(), Some(vec![report(1)]));
        spool.append(&report(2)).unwrap();
        assert_eq!(spool.oldest().unwrap(), Some(vec![report(1)]));
        spool.acknowledge_oldest().unwrap();
        assert_eq!(spool.oldest().unwrap(), Some(vec![report(2)]));
        spool.acknowledge_oldest().unwrap();
        assert_eq!(spool.oldest().unwrap(), None);
    }

    #[test]
    fn only_a_dead_owners_spool_is_taken_over_and_a_torn_line_is_dropped() {
        let parent = tempfile::tempdir().unwrap();
        let mut spool = Spool::create(parent.path()).unwrap();
        spool.append(&report(1)).unwrap();
        spool.open.as_mut().unwrap().0.write_all(b"{\"attempt\":{\"ru").unwrap();
        assert!(Spool::orphans(parent.path()).is_empty());
        let name = spool.name();
        drop(spool);
        let mut orphans = Spool::orphans(parent.path());
        assert_eq!(
            (orphans[0].name(), orphans[0].oldest().unwrap()),
            (name, Some(vec![report(1)]))
        );
    }
}
