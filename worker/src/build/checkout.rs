//! Git: a cached clone of each repository, and a fresh working tree from it.
//!
//! A repository and a ref come after `--`, and a revision is a whole commit id, so none can be
//! taken for an option.

use std::fs;
use std::path::{Path, PathBuf};

use gpulane_model::nightly::{Commit, check_commit_id};

use super::steps::{StepError, Steps};

/// Fourteen builds would search them.
const MOST_COMMITS: usize = 16_384;
const FETCHED: &str = "refs/gpulane/fetched";

pub(super) struct CachedClone<'a> {
    pub steps: &'a mut Steps,
    pub folder: PathBuf,
    pub repository: &'a str,
}

impl CachedClone<'_> {
    /// Returns the commit that `git_ref` is at.
    pub async fn fetch(&mut self, git_ref: &str) -> Result<String, String> {
        let folder = self.folder.clone();
        fs::create_dir_all(&folder).map_err(|error| error.to_string())?;
        // A killed git leaves these behind, and nothing else uses the clone now.
        let files = walkdir::WalkDir::new(&folder)
            .into_iter()
            .filter_entry(|it| it.file_name() != "objects");
        for stale in files.flatten().filter(|it| it.path().extension() == Some("lock".as_ref())) {
            fs::remove_file(stale.path()).map_err(|error| error.to_string())?;
        }
        self.git(&folder, &["init", "--quiet", "--bare"]).await?;
        let (repository, refspec) = (self.repository, format!("+{git_ref}:{FETCHED}"));
        self.git(&folder, &["fetch", "--quiet", "--force", "--", repository, &refspec]).await?;
        let printed = self.git(&folder, &["rev-parse", "--verify", FETCHED]).await?;
        let tip = printed.lines().last().unwrap_or_default().to_owned();
        check_commit_id(&tip).map(|()| tip).map_err(|_| "git named no commit".to_owned())
    }

    /// Fills the missing folder `tree`. It is a repository too, since builds often ask git.
    pub async fn check_out(&mut self, commit: &str, tree: &Path) -> Result<(), String> {
        check_commit_id(commit).map_err(|error| format!("the revision {error}"))?;
        let (folder, repository) = (self.folder.clone(), self.repository);
        let (from, to) = (folder.to_string_lossy(), tree.to_string_lossy());
        // A pull request's ref may lag behind the announcement of its commit.
        if self.git(&folder, &["cat-file", "-e", commit]).await.is_err() {
            self.git(&folder, &["fetch", "--quiet", "--", repository, commit]).await?;
        }
        self.git(&folder, &["update-ref", "HEAD", commit]).await?;
        self.git(&folder, &["clone", "--quiet", "--shared", "--no-checkout", "--", &from, &to])
            .await?;
        self.git(tree, &["remote", "set-url", "--", "origin", repository]).await?;
        self.git(tree, &["checkout", "--quiet", "--detach", commit, "--"]).await?;
        if tree.join(".gitmodules").exists() {
            self.git(tree, &["submodule", "update", "--quiet", "--init", "--recursive"]).await?;
        }
        Ok(())
    }

    /// From `good` to `bad`, with both. A merge counts as one commit.
    pub async fn history(&mut self, good: &str, bad: &str) -> Result<Vec<Commit>, String> {
        for id in [good, bad] {
            check_commit_id(id).map_err(|error| format!("a revision {error}"))?;
        }
        let (folder, range) = (self.folder.clone(), format!("{good}..{bad}"));
        let ancestry = self.git(&folder, &["merge-base", "--is-ancestor", good, bad]).await;
        ancestry.map_err(|_| format!("{good:.12} is not an ancestor of {bad:.12}"))?;
        let most = format!("--max-count={}", MOST_COMMITS + 1);
        let mut commits = self.log(&["--max-count=1", good]).await?;
        commits.extend(self.log(&["--first-parent", "--reverse", &most, &range]).await?);
        match commits.len() - 1 {
            0 => Err("the same revision passed before, so no commit is to blame".to_owned()),
            1..=MOST_COMMITS => Ok(commits),
            _ => Err(format!("there are over {MOST_COMMITS} commits to search")),
        }
    }

    /// Through a file, since a step's output is cut when it is long.
    async fn log(&mut self, selection: &[&str]) -> Result<Vec<Commit>, String> {
        let (folder, format) = (self.folder.clone(), "--format=%H%x00%an%x00%s");
        let start = ["log", "--no-show-signature", "--output=listed", format];
        self.git(&folder, &[&start, selection, &["--"]].concat()).await?;
        let listed = fs::read(folder.join("listed")).map_err(|error| error.to_string())?;
        let commit = |line: &str| {
            let mut fields = line.split('\0').map(|field| format!("{field:.200}"));
            Some(Commit { id: fields.next()?, author: fields.next()?, subject: fields.next()? })
        };
        let commits: Option<Vec<_>> =
            String::from_utf8_lossy(&listed).lines().map(commit).collect();
        commits.ok_or_else(|| "git's list of commits is unreadable".to_owned())
    }

    async fn git(&mut self, cwd: &Path, arguments: &[&str]) -> Result<String, String> {
        // A collection in the background would be killed with the step.
        let words = [&["git", "-c", "gc.autoDetach=false"], arguments].concat();
        let unset = ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"].map(|name| (name.into(), None));
        let mut env = Vec::from(unset);
        env.push(("GIT_TERMINAL_PROMPT".into(), Some("0".into())));
        self.steps.run(&words, cwd, env).await.map_err(|error| match error {
            StepError::Failed { ending, output } => {
                let cause = output.lines().find_map(|line| line.strip_prefix("fatal: "));
                format!("git {}: {:.300}", arguments[0], cause.unwrap_or(&ending))
            }
            StepError::NotRun(why) => why,
        })
    }
}
