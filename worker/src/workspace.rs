//! The folder that each run's tests start from: the suite's own, a scratch one, or a shipped copy.

use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use gpulane_model::{RunContext, RunId, Shipment};
use tempfile::TempDir;
use tokio::task::{AbortHandle, JoinSet};

use crate::artifacts::Artifacts;
use crate::backlog::Job;
use crate::cache::Cache;
use crate::relocate::Relocation;
use crate::scratch::Scratch;

pub(crate) struct Workspaces {
    pub scratch: PathBuf,
    pub artifacts: Arc<dyn Artifacts>,
    cache: Option<Cache>,
    runs: HashMap<RunId, State>,
    preparing: JoinSet<(RunId, io::Result<Workspace>)>,
}

enum State {
    Preparing(AbortHandle),
    Done(Result<Arc<Workspace>, String>),
}

/// Running jobs hold it too, so its folder outlasts a cancelled run's last test.
pub(crate) struct Workspace {
    pub root: PathBuf,
    moved: Option<(Relocation, Arc<RunContext>)>,
    _folders: (Option<Scratch>, Option<TempDir>),
}

impl Workspaces {
    pub fn new(scratch: PathBuf, artifacts: Arc<dyn Artifacts>, cache: Option<Cache>) -> Self {
        Self { scratch, artifacts, cache, runs: HashMap::new(), preparing: JoinSet::new() }
    }

    /// Starts on the workspaces of new runs, and lets go of those of runs that are not listed.
    pub fn follow(&mut self, runs: &[(RunId, Arc<RunContext>)]) {
        for (_, state) in self.runs.extract_if(|held, _| runs.iter().all(|(run, _)| run != held)) {
            match state {
                State::Preparing(task) => task.abort(),
                State::Done(workspace) => drop(tokio::task::spawn_blocking(|| drop(workspace))),
            }
        }
        for (run, context) in runs.iter().cloned() {
            self.runs.entry(run).or_insert_with(|| match (&context.root, &context.shipment) {
                (Some(root), None) => State::Done(Ok(Arc::new(Workspace {
                    root: root.into(),
                    moved: None,
                    _folders: (None, None),
                }))),
                _ => {
                    let (parent, artifacts, cache) =
                        (self.scratch.clone(), self.artifacts.clone(), self.cache.clone());
                    let prepare =
                        async move { (run, prepare(&context, &parent, &*artifacts, cache).await) };
                    State::Preparing(self.preparing.spawn(prepare))
                }
            });
        }
    }

    /// `None` while it is being prepared.
    pub fn get(&self, run: RunId) -> Option<&Result<Arc<Workspace>, String>> {
        match self.runs.get(&run)? {
            State::Preparing(_) => None,
            State::Done(workspace) => Some(workspace),
        }
    }

    /// Resolves when one more is prepared.
    pub async fn next_prepared(&mut self) {
        let Some(joined) = self.preparing.join_next().await else {
            return std::future::pending().await;
        };
        let Ok((run, workspace)) = joined else { return };
        if let Some(state) = self.runs.get_mut(&run) {
            let failed = |error| format!("the worker could not set up the run's files: {error}");
            *state = State::Done(workspace.map(Arc::new).map_err(failed));
        }
    }
}

impl Workspace {
    /// The job as it must be run here.
    pub fn settle_in(&self, mut job: Job) -> serde_json::Result<Job> {
        if let Some((relocation, context)) = &self.moved {
            job.assignment.process = relocation.apply(&job.assignment.process)?;
            job.context = context.clone();
        }
        Ok(job)
    }
}

async fn prepare(
    context: &RunContext,
    parent: &Path,
    artifacts: &dyn Artifacts,
    cache: Option<Cache>,
) -> io::Result<Workspace> {
    let folder = Scratch::create(parent, "run-")?;
    let Some(Shipment { manifest, built_at }) = &context.shipment else {
        return Ok(Workspace {
            root: folder.path().to_owned(),
            moved: None,
            _folders: (Some(folder), None),
        });
    };
    let cache = cache.ok_or_else(|| io::Error::other("this worker takes no shipped files"))?;
    let (base, link) = safe_for_a_shell(folder.path())?;
    // The copy keeps its whole path below `base`, so relative paths from outside it still lead in.
    let tree = below(&base, built_at.first().map_or("", String::as_str));
    let relocation = Relocation { from: built_at.clone(), to: tree.to_string_lossy().into_owned() };
    fs::create_dir_all(&tree)?;
    let root = match &context.root {
        None => tree.clone(),
        Some(root) if relocation.in_text(root) != *root => relocation.in_text(root).into(),
        Some(root) => below(&base, root),
    };
    // Before unpacking, when no link can lead it out of the folder.
    if !root.starts_with(&tree) {
        fs::create_dir_all(&root)?;
    }
    cache.unpack(manifest, &tree, artifacts).await?;
    let context = Arc::new(relocation.apply(context)?);
    Ok(Workspace { root, moved: Some((relocation, context)), _folders: (Some(folder), link) })
}

fn below(base: &Path, path: &str) -> PathBuf {
    let names = Path::new(path).components().filter(|part| matches!(part, Component::Normal(_)));
    base.components().chain(names).collect()
}

/// The path goes into users' shell commands, quoted or not, so it may hold nothing that a shell
/// would interpret. A folder that does is reached through a link.
fn safe_for_a_shell(folder: &Path) -> io::Result<(PathBuf, Option<TempDir>)> {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"/._-".contains(byte);
    if folder.as_os_str().as_encoded_bytes().iter().all(is_plain) {
        return Ok((folder.to_owned(), None));
    }
    let plain = tempfile::Builder::new().prefix("gpulane-").tempdir_in("/tmp")?;
    let link = plain.path().join("run");
    std::os::unix::fs::symlink(folder, &link)?;
    Ok((link, Some(plain)))
}
