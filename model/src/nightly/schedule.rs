//! A schedule as users write it, in the server's configuration or as JSON.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, de};
use utoipa::ToSchema;

use crate::request::check_labels;
use crate::suite_check::{check_archs, check_name, check_text, ensure};
use crate::{Arch, FieldError, RunRequest, Share, Span, TokenId, limits};

const COMMAND_BYTES: usize = 16 << 10;
const PATH_BYTES: usize = 4096;
const NAME_BYTES: usize = 64;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Schedule {
    #[schema(pattern = "^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$")]
    pub name: String,
    /// Without it, the schedule fires only by hand or on a trigger.
    pub cron: Option<String>,
    /// An IANA name, such as `America/New_York`.
    #[serde(default = "utc")]
    pub time_zone: String,
    /// A git URL, or an absolute path on the hosts that build.
    pub repository: String,
    #[serde(default = "trunk")]
    pub branch: String,
    pub build: Option<BuildCommand>,
    /// Inside the checkout, and read after the build.
    #[serde(default = "suite_file")]
    pub suite: String,
    /// The folder of the checkout that the GPU workers get. By default all of it.
    pub ship: Option<String>,
    #[serde(default)]
    pub archs: Vec<Arch>,
    #[serde(default)]
    pub variant: String,
    /// For each step of the checkout and the build. 4 hours by default.
    pub build_timeout: Option<Span>,
    /// Only hosts that have all of these labels build it.
    #[serde(default)]
    pub build_labels: Vec<String>,
    /// Only workers that have all of these labels run its tests.
    #[serde(default)]
    pub labels: Vec<String>,
    /// How long to wait for a host that can build it, and then for a GPU.
    pub wait: Option<Span>,
    #[serde(default)]
    pub retries: u32,
    #[serde(default)]
    pub priority: i32,
    /// Tests side by side on each GPU.
    #[serde(default)]
    pub share: Share,
    #[serde(default)]
    pub lean_contexts: bool,
    /// The clock starts no run of a revision that the last one tested.
    #[serde(default)]
    pub skip_unchanged: bool,
    /// Search for the commit behind each new failure.
    #[serde(default = "yes")]
    pub bisect: bool,
}

/// A shell command, or one for each architecture. A command with `{arch}` is run for each.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, ToSchema)]
#[serde(untagged)]
pub enum BuildCommand {
    One(String),
    #[schema(value_type = BTreeMap<String, String>)]
    ByArch(BTreeMap<Arch, String>),
}

/// Derived, it would not say what is wrong with a misspelt architecture.
impl<'de> Deserialize<'de> for BuildCommand {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either;
        impl<'de> de::Visitor<'de> for Either {
            type Value = BuildCommand;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a shell command, or a table of them by architecture")
            }

            fn visit_str<E>(self, line: &str) -> Result<Self::Value, E> {
                Ok(BuildCommand::One(line.to_owned()))
            }

            fn visit_map<A: de::MapAccess<'de>>(self, table: A) -> Result<Self::Value, A::Error> {
                let table = de::value::MapAccessDeserializer::new(table);
                BTreeMap::deserialize(table).map(BuildCommand::ByArch)
            }
        }
        deserializer.deserialize_any(Either)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ScheduleInfo {
    #[serde(flatten)]
    pub schedule: Schedule,
    pub paused: bool,
    /// It comes from the server's configuration file, and can be changed only there.
    pub configured: bool,
    /// The token that made it.
    pub owner: Option<TokenId>,
    pub next_at_ms: Option<u64>,
}

/// The part of a schedule that says how a revision becomes a suite.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Recipe {
    pub schedule: String,
    pub repository: String,
    pub branch: String,
    pub build: Option<BuildCommand>,
    pub suite: String,
    pub ship: Option<String>,
    pub archs: Vec<Arch>,
    pub variant: String,
    pub timeout: Span,
    pub labels: Vec<String>,
    pub wait: Span,
}

fn utc() -> String {
    "UTC".to_owned()
}

fn trunk() -> String {
    "main".to_owned()
}

fn suite_file() -> String {
    "gpulane.toml".to_owned()
}

fn yes() -> bool {
    true
}

impl Schedule {
    const DEFAULT_BUILD_TIMEOUT: Span = Span::from_secs(4 * 3600);

    /// All but `cron` and `time_zone`, which need a calendar.
    pub fn check(&self, present: &[Arch]) -> Result<(), FieldError> {
        let positive = |span: Option<Span>| span.is_none_or(|span| span.as_ms() > 0);
        let without_path = |error: FieldError| FieldError::new(error.message);
        for (key, checked) in [
            ("name", check_schedule_name(&self.name)),
            ("repository", check_repository(&self.repository)),
            ("branch", check_branch(&self.branch)),
            ("build", self.check_build(present)),
            ("suite", check_inner_path(&self.suite)),
            ("ship", self.ship.as_deref().map_or(Ok(()), check_inner_path)),
            ("variant", check_text(&self.variant, limits::LABEL_BYTES)),
            ("build_timeout", ensure(positive(self.build_timeout), || "must be at least 1ms")),
            ("build_labels", check_labels(&self.build_labels).map_err(without_path)),
            ("retries", ensure(self.retries <= limits::RETRIES, || "is over 100")),
            (
                "priority",
                ensure(self.priority.unsigned_abs() <= 100, || "must be from -100 to 100"),
            ),
        ] {
            checked.map_err(|error| error.in_key(key))?;
        }
        check_labels(&self.labels)?;
        check_archs(&self.archs, present)
    }

    fn check_build(&self, present: &[Arch]) -> Result<(), FieldError> {
        match &self.build {
            None => Ok(()),
            Some(BuildCommand::One(line)) => {
                check_name(line, COMMAND_BYTES).map_err(|_| FieldError::new(BAD_COMMAND))?;
                ensure(
                    !line.contains("{arch}") || !self.archs.is_empty(),
                    || "has `{arch}`, so list the architectures in `archs`",
                )
            }
            Some(BuildCommand::ByArch(lines)) => {
                ensure(!lines.is_empty(), || "has no command")?;
                for (arch, line) in lines {
                    arch.check_exists(present).map_err(FieldError::new)?;
                    check_name(line, COMMAND_BYTES).map_err(|_| FieldError::new(BAD_COMMAND))?;
                }
                match self.archs.iter().find(|arch| !lines.contains_key(arch)) {
                    Some(arch) => Err(FieldError::new(format!("has no command for {arch}"))),
                    None => Ok(()),
                }
            }
        }
    }

    pub fn recipe(&self) -> Recipe {
        let request = RunRequest { archs: self.archs.clone(), ..RunRequest::default() };
        let built: Vec<Arch> = match &self.build {
            Some(BuildCommand::ByArch(lines)) => lines.keys().copied().collect(),
            _ => Vec::new(),
        };
        Recipe {
            schedule: self.name.clone(),
            repository: self.repository.clone(),
            branch: self.branch.clone(),
            build: self.build.clone(),
            suite: self.suite.clone(),
            ship: self.ship.clone(),
            archs: request.chosen_archs(&built),
            variant: self.variant.clone(),
            timeout: self.build_timeout.unwrap_or(Self::DEFAULT_BUILD_TIMEOUT),
            labels: self.build_labels.clone(),
            wait: self.wait.unwrap_or(RunRequest::DEFAULT_WAIT),
        }
    }
}

const BAD_COMMAND: &str = "a command may not be empty, hold a NUL character or be over 16 KiB";

impl Recipe {
    /// Each command to run, and the architecture that it is for unless it is for all.
    pub fn commands(&self) -> Vec<(Option<Arch>, String)> {
        let on = |arch: &Arch, line: &str| (Some(*arch), line.replace("{arch}", &arch.to_string()));
        match &self.build {
            None => Vec::new(),
            Some(BuildCommand::One(line)) if !line.contains("{arch}") => vec![(None, line.clone())],
            Some(BuildCommand::One(line)) => self.archs.iter().map(|arch| on(arch, line)).collect(),
            Some(BuildCommand::ByArch(lines)) => {
                self.archs.iter().filter_map(|arch| Some(on(arch, lines.get(arch)?))).collect()
            }
        }
    }

    /// No more than a test on `arch` needs.
    #[must_use]
    pub fn narrowed_to(mut self, arch: Arch) -> Self {
        if self.commands().iter().any(|(own, _)| own.is_some()) {
            self.archs = vec![arch];
        }
        self
    }
}

/// It becomes a folder's name and part of URLs.
fn check_schedule_name(name: &str) -> Result<(), FieldError> {
    let is_plain = name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    ensure(
        is_plain && name.len() <= NAME_BYTES,
        || "use up to 64 letters, digits, `.`, `_` and `-`, and start with a letter or a digit",
    )
}

/// Its messages never quote it: it may hold a password.
fn check_repository(repository: &str) -> Result<(), FieldError> {
    const CREDENTIALS: &str = "holds credentials, which readers of the schedule would see; give \
        the hosts that build an SSH key or a git credential helper instead";
    check_text(repository, PATH_BYTES)?;
    ensure(!repository.contains(char::is_control), || "holds a control character")?;
    if repository.starts_with('/') {
        return Ok(());
    }
    let (scheme, rest) = repository.split_once("://").unwrap_or(("", repository));
    let authority = rest.split('/').next().unwrap_or_default();
    let user = authority.rsplit_once('@').map(|(user, _)| user);
    ensure(!rest.starts_with('-') && !rest.contains("@-"), || "may not start with `-`")?;
    ensure(user.is_none_or(|user| !user.contains(':')), || CREDENTIALS)?;
    match scheme {
        "https" | "http" | "git" => ensure(user.is_none() && !rest.contains('?'), || CREDENTIALS),
        "ssh" | "file" => Ok(()),
        "" if authority.contains(':') && !authority.contains("::") => Ok(()),
        _ => Err(FieldError::new("must be an absolute path, or an https, ssh, git or file URL")),
    }
}

/// The rules of `git check-ref-format --branch`.
fn check_branch(branch: &str) -> Result<(), FieldError> {
    check_text(branch, limits::LABEL_BYTES)?;
    ensure(!branch.starts_with("refs/"), || "must be a branch's short name, such as `main`")?;
    let is_bad_part =
        |part: &str| part.is_empty() || part.starts_with('.') || part.ends_with(".lock");
    let is_bad = branch.starts_with('-')
        || branch.ends_with('.')
        || branch.contains(|c: char| c.is_control() || " ~^:?*[\\".contains(c))
        || ["..", "@{"].iter().any(|sign| branch.contains(sign))
        || branch.split('/').any(is_bad_part);
    ensure(!is_bad, || "is not a name that git allows for a branch")
}

/// A whole SHA-1 or SHA-256 id, which no branch, tag or option can be mistaken for.
pub fn check_commit_id(id: &str) -> Result<(), FieldError> {
    let is_hex = id.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    ensure(is_hex && matches!(id.len(), 40 | 64), || "must be a commit's whole id, in lower case")
}

fn check_inner_path(path: &str) -> Result<(), FieldError> {
    check_text(path, PATH_BYTES)?;
    let is_inside =
        !path.is_empty() && !path.starts_with('/') && path.split('/').all(|part| part != "..");
    ensure(is_inside, || "must be a path inside the repository")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repository_is_never_an_option_a_helper_or_a_password() {
        for good in ["/src/a b", "https://h/o/r.git", "git@h:o/r", "ssh://git@h:22/r", "file:///r"]
        {
            assert_eq!(check_repository(good), Ok(()), "{good}");
        }
        for bad in [
            "--upload-pack=x:y",
            "ssh://-oProxyCommand=x/r",
            "ext::sh -c x",
            "https://s3cret@h/r",
            "https://h/r?token=s3cret",
            "ssh://me:s3cret@h/r",
            "me:s3cret@h/r",
            "relative/path",
            "",
        ] {
            assert!(!check_repository(bad).unwrap_err().message.contains("s3cret"), "{bad}");
        }
    }

    #[test]
    fn a_branch_is_never_an_option_or_a_refspec() {
        assert_eq!(check_branch("release/19.x"), Ok(()));
        for bad in ["", "-f", "a:b", "a..b", "*", "a b", "a/", "a/.b", "a@{1}", "a\n"] {
            assert!(check_branch(bad).is_err(), "{bad:?}");
        }
    }
}
