//! From an order to a built tree and its suite.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use gpulane_devices::pin_environment;
use gpulane_model::nightly::{BuildOrder, BuildOutcome, BuildTarget, FailedBuild, Recipe};
use gpulane_model::{Arch, Pin, RunRequest};
use gpulane_suites::{DiscoveryOptions, SuiteError, SuiteFile};
use tokio::task::spawn_blocking;

use super::checkout::CachedClone;
use super::steps::{BuildLog, StepError, Steps};
use crate::lane::Supervisor;
use crate::launch::SHELL;
use crate::scratch::remove_tree;

/// A folder to build in, which is ours until this is dropped.
pub struct Workbench {
    folder: PathBuf,
    order: BuildOrder,
    steps: Steps,
}

impl Workbench {
    /// Waits for any other build in `folder`.
    pub async fn open(folder: &Path, order: BuildOrder, log: BuildLog) -> io::Result<Self> {
        fs::create_dir_all(folder)?;
        let lock = File::open(folder)?;
        loop {
            match lock.try_lock() {
                Ok(()) => break,
                Err(TryLockError::WouldBlock) => {
                    tokio::time::sleep(Duration::from_millis(100)).await
                }
                Err(TryLockError::Error(error)) => return Err(error),
            }
        }
        let steps =
            Steps { supervisor: Supervisor::start()?, lock, timeout: order.recipe.timeout, log };
        Ok(Self { folder: folder.canonicalize()?, order, steps })
    }

    /// The same for each build of a schedule, which suits compiler caches. A suite that has no name
    /// takes this folder's.
    pub fn tree(&self) -> PathBuf {
        self.folder.join("tree").join(&self.order.recipe.schedule)
    }

    /// What was built has yet to be shipped.
    pub async fn work(&mut self, present: Vec<Arch>) -> BuildOutcome {
        match self.check_out().await {
            Ok(Ok(revision)) => self.build(revision, present).await,
            Ok(Err(outcome)) => outcome,
            Err(why) => BuildOutcome::Errored { reason: format!("the checkout failed: {why}") },
        }
    }

    /// The revision to build, or the outcome of an order that needs no build.
    async fn check_out(&mut self) -> Result<Result<String, BuildOutcome>, String> {
        let (tree, trees) = (self.tree(), self.folder.join("tree"));
        let BuildOrder { recipe, git_ref, target } = &self.order;
        let name = blake3::hash(recipe.repository.as_bytes()).to_hex();
        let folder = self.folder.join(format!("{:.16}.git", name.as_str()));
        let mut clone =
            CachedClone { steps: &mut self.steps, folder, repository: &recipe.repository };
        let tip = clone.fetch(git_ref).await?;
        let revision = match target {
            BuildTarget::Tip { unless } if unless.as_ref() == Some(&tip) => {
                return Ok(Err(BuildOutcome::Unchanged { revision: tip }));
            }
            BuildTarget::History { good, bad } => {
                return Ok(Err(match clone.history(good, bad).await {
                    Ok(commits) => BuildOutcome::History { commits },
                    Err(reason) => BuildOutcome::Errored { reason },
                }));
            }
            BuildTarget::Tip { .. } => tip,
            BuildTarget::Commit { id } => id.clone(),
        };
        // Nothing of an earlier build may pass for this one's.
        let clear = move || if trees.exists() { remove_tree(&trees) } else { Ok(()) };
        let cleared = spawn_blocking(clear).await.map_err(|error| error.to_string())?;
        cleared.map_err(|error| format!("cannot remove the last build: {error}"))?;
        clone.check_out(&revision, &tree).await.map(|()| Ok(revision))
    }

    async fn build(&mut self, revision: String, present: Vec<Arch>) -> BuildOutcome {
        let (tree, mut recipe) = (self.tree(), self.order.recipe.clone());
        let mut failed = Vec::new();
        for (arch, line) in recipe.commands() {
            let mut env = vec![
                ("GPULANE_ARCH".to_owned(), arch.map(|arch| arch.to_string())),
                ("GPULANE_VARIANT".to_owned(), Some(recipe.variant.clone())),
                ("GPULANE_REVISION".to_owned(), Some(revision.clone())),
                ("PWD".to_owned(), Some(tree.to_string_lossy().into_owned())),
            ];
            let no_gpu = pin_environment(&[], Pin::Uuid).into_iter();
            env.extend(no_gpu.map(|(name, value)| (name.to_owned(), value)));
            match (self.steps.run(&[SHELL, "-c", &line], &tree, env).await, arch) {
                (Ok(_), _) => {}
                (Err(StepError::NotRun(why)), _) => {
                    return BuildOutcome::Errored {
                        reason: format!("the build was not run: {why}"),
                    };
                }
                (Err(error), Some(arch)) => {
                    failed.push(FailedBuild { arch, reason: error.to_string() })
                }
                (Err(error), None) => {
                    let reason = format!("the build failed ({error})");
                    return BuildOutcome::Failed { revision, reason };
                }
            }
        }
        recipe.archs.retain(|arch| failed.iter().all(|build| build.arch != *arch));
        if let Some(reason) = FailedBuild::describe(&failed).filter(|_| recipe.archs.is_empty()) {
            return BuildOutcome::Failed { revision, reason };
        }
        match spawn_blocking(move || read_suite(&tree, &recipe, &present)).await {
            Ok(Ok(request)) => {
                let request = Box::new(RunRequest { revision: Some(revision), ..request });
                BuildOutcome::Built { request, failed }
            }
            Ok(Err(error)) => {
                self.steps.log.note(&error.to_string());
                let first_line = error.to_string().lines().next().unwrap_or_default().to_owned();
                let reason = format!("the build left no usable suite: {first_line:.500}");
                BuildOutcome::Failed { revision, reason }
            }
            Err(error) => BuildOutcome::Errored { reason: format!("reading the suite: {error}") },
        }
    }
}

fn read_suite(tree: &Path, recipe: &Recipe, present: &[Arch]) -> Result<RunRequest, SuiteError> {
    let mut file = SuiteFile::load(&tree.join(&recipe.suite), &[], present)?;
    let named =
        if recipe.archs.is_empty() { file.suite.archs.clone() } else { recipe.archs.clone() };
    let options = DiscoveryOptions { archs_were_named: !named.is_empty(), ..Default::default() };
    let archs = file.discover_with(if named.is_empty() { present } else { &named }, options)?;
    let root = Some(file.root.to_string_lossy().into_owned());
    Ok(RunRequest { suite: file.suite, archs, root, ..RunRequest::default() })
}
