//! The server's configuration file: schedules, and who is told of what they find.

use std::collections::HashSet;
use std::fmt;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use gpulane_model::FieldError;
use gpulane_model::nightly::{FiringCause, Schedule};
use lettre::message::Mailbox;
use reqwest::Url;
use serde::Deserialize;

use crate::nightly::Calendar;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// Where people reach this server, for the links in reports.
    pub public_url: Option<String>,
    pub(crate) schedule: Vec<Schedule>,
    github: Vec<Forge>,
    gitlab: Vec<Forge>,
    slack: Vec<Slack>,
    webhook: Vec<Webhook>,
    email: Vec<Email>,
}

#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", file.display())]
pub struct ConfigError {
    file: PathBuf,
    cause: String,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Receiver<'a> {
    Github(&'a Forge),
    Gitlab(&'a Forge),
    Slack(&'a Slack),
    Webhook(&'a Webhook),
    Email(&'a Email),
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Forge {
    pub name: String,
    pub schedules: Vec<String>,
    pub api_url: String,
    /// Such as `llvm/llvm-project`.
    pub repository: String,
    pub token: Secret,
    /// Keep a tracking issue, on GitHub.
    pub issue: Option<bool>,
    #[serde(default)]
    pub triggers: Vec<FiringCause>,
    pub webhook_secret: Option<Secret>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Slack {
    pub name: String,
    pub schedules: Vec<String>,
    #[serde(default)]
    pub always: bool,
    pub url: Secret,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Webhook {
    pub name: String,
    pub schedules: Vec<String>,
    #[serde(default)]
    pub always: bool,
    pub url: String,
    pub secret: Secret,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Email {
    pub name: String,
    pub schedules: Vec<String>,
    #[serde(default)]
    pub always: bool,
    pub host: String,
    pub port: Option<u16>,
    #[serde(default)]
    pub security: Security,
    pub username: Option<String>,
    pub password: Option<Secret>,
    pub from: String,
    pub to: Vec<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Security {
    #[default]
    Starttls,
    Tls,
    None,
}

/// Untagged, so that the error for one that is written out does not quote it.
#[derive(Deserialize)]
#[serde(untagged, expecting = "write a secret as { file = \"PATH\" } or { env = \"NAME\" }")]
pub(crate) enum Secret {
    File {
        file: PathBuf,
        #[serde(skip)]
        value: String,
    },
    Env {
        env: String,
        #[serde(skip)]
        value: String,
    },
}

impl Secret {
    pub fn expose(&self) -> &str {
        let (Self::File { value, .. } | Self::Env { value, .. }) = self;
        value
    }

    fn read(&mut self, folder: &Path) -> Result<(), String> {
        let (text, value, source) = match self {
            Self::File { file, value } => {
                let text = std::fs::read_to_string(folder.join(&*file));
                (text.map_err(|error| error.to_string()), value, file.display().to_string())
            }
            Self::Env { env, value } => {
                (std::env::var(&*env).map_err(|_| "it is not set".into()), value, env.clone())
            }
        };
        let text = text.map_err(|cause| format!("cannot read the secret in {source}: {cause}"))?;
        text.trim_start_matches('\u{feff}').trim().clone_into(value);
        let is_line = !value.is_empty() && !value.contains(char::is_control);
        require(is_line, &format!("the secret in {source} must be one line, and not empty"))
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("(a secret)")
    }
}

impl Config {
    /// Reads the secrets too. Also returns the environment variables that held one.
    pub fn load(file: &Path) -> Result<(Self, Vec<String>), ConfigError> {
        Self::read(file).map_err(|cause| ConfigError { file: file.to_owned(), cause })
    }

    fn read(file: &Path) -> Result<(Self, Vec<String>), String> {
        let text = std::fs::read_to_string(file).map_err(|error| error.to_string())?;
        // The error's own text would show the line, and with it any secret on it.
        let mut config: Self = toml::from_str(&text).map_err(|error| {
            let before = text.get(..error.span().map_or(0, |span| span.start)).unwrap_or_default();
            format!("line {}: {}", before.matches('\n').count() + 1, error.message())
        })?;
        let forges = config.github.iter_mut().chain(&mut config.gitlab);
        let secrets = (forges.flat_map(|it| [Some(&mut it.token), it.webhook_secret.as_mut()]))
            .chain(config.slack.iter_mut().map(|it| Some(&mut it.url)))
            .chain(config.webhook.iter_mut().map(|it| Some(&mut it.secret)))
            .chain(config.email.iter_mut().map(|it| it.password.as_mut()));
        let mut variables = Vec::new();
        for secret in secrets.flatten() {
            secret.read(file.parent().unwrap_or(file))?;
            if let Secret::Env { env, .. } = secret {
                variables.push(env.clone());
            }
        }
        config.check().map(|()| (config, variables))
    }

    fn check(&self) -> Result<(), String> {
        if let Some(url) = &self.public_url {
            let is_url = Url::parse(url).is_ok_and(|url| url.scheme().starts_with("http"));
            require(is_url, "public_url: write it like https://gpus.example.com")?;
        }
        let mut names = HashSet::new();
        for (index, schedule) in self.schedule.iter().enumerate() {
            let is_new = names.insert(schedule.name.as_str());
            let unique = require(is_new, "is used twice").map_err(FieldError::new);
            (unique.map_err(|error| error.in_key("name")))
                .and_then(|()| schedule.check(&[]))
                .and_then(|()| Calendar::of(schedule))
                .map_err(|error| error.in_item("schedule", index).to_string())?;
        }
        names.clear();
        self.receivers().try_for_each(|receiver| {
            require(names.insert(receiver.name()), "its name is used twice")
                .and_then(|()| receiver.check())
                .map_err(|cause| format!("receiver {:?}: {cause}", receiver.name()))
        })
    }

    pub(crate) fn receivers(&self) -> impl Iterator<Item = Receiver<'_>> {
        (self.github.iter().map(Receiver::Github))
            .chain(self.gitlab.iter().map(Receiver::Gitlab))
            .chain(self.slack.iter().map(Receiver::Slack))
            .chain(self.webhook.iter().map(Receiver::Webhook))
            .chain(self.email.iter().map(Receiver::Email))
    }

    pub(crate) fn receivers_of(&self, schedule: &str) -> Vec<Receiver<'_>> {
        self.receivers().filter(|it| it.head().1.iter().any(|name| name == schedule)).collect()
    }
}

impl<'a> Receiver<'a> {
    pub fn name(self) -> &'a str {
        self.head().0
    }

    /// The name, the schedules, and the secret that it is sent with.
    pub fn head(self) -> (&'a str, &'a [String], Option<&'a Secret>) {
        match self {
            Self::Github(it) | Self::Gitlab(it) => (&it.name, &it.schedules, Some(&it.token)),
            Self::Slack(it) => (&it.name, &it.schedules, Some(&it.url)),
            Self::Webhook(it) => (&it.name, &it.schedules, Some(&it.secret)),
            Self::Email(it) => (&it.name, &it.schedules, it.password.as_ref()),
        }
    }

    fn check(self) -> Result<(), String> {
        require(is_plain(self.name()), "name: use letters, digits, `.`, `_` and `-`")?;
        match self {
            Self::Gitlab(Forge { issue: Some(true), .. }) => Err("issue: only on GitHub".into()),
            Self::Github(forge) | Self::Gitlab(forge) => forge.check(),
            Self::Slack(slack) => check_url("url", slack.url.expose()),
            Self::Webhook(webhook) => check_url("url", &webhook.url),
            Self::Email(email) => email.check(),
        }
    }
}

impl Forge {
    fn check(&self) -> Result<(), String> {
        check_url("api_url", &self.api_url)?;
        let is_path = self.repository.contains('/') && self.repository.split('/').all(is_plain);
        require(is_path, "repository: write it like owner/name")?;
        let is_event =
            |cause: &FiringCause| matches!(cause, FiringCause::Push | FiringCause::PullRequest);
        require(self.triggers.iter().all(is_event), "triggers: use `push` and `pull_request`")?;
        let is_signed = self.triggers.is_empty() || self.webhook_secret.is_some();
        require(is_signed, "triggers need a `webhook_secret`")
    }
}

impl Email {
    fn check(&self) -> Result<(), String> {
        require(!self.to.is_empty(), "to: name at least one address")?;
        for address in self.to.iter().chain([&self.from]) {
            address.parse::<Mailbox>().map_err(|error| format!("{address:?}: {error}"))?;
        }
        let is_whole = self.username.is_some() == self.password.is_some();
        require(is_whole, "give both `username` and `password`, or neither")?;
        let is_private =
            self.password.is_none() || self.security != Security::None || is_loopback(&self.host);
        require(is_private, "security: the password would cross the network unencrypted")
    }
}

fn require(holds: bool, complaint: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(complaint.to_owned()) }
}

fn is_plain(name: &str) -> bool {
    !name.trim_matches('.').is_empty()
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

pub(crate) fn is_loopback(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host == "localhost" || address.is_ok_and(|address| address.is_loopback())
}

fn check_url(key: &str, text: &str) -> Result<(), String> {
    let url = Url::parse(text).map_err(|error| format!("{key}: {error}"))?;
    let is_local = url.scheme() == "http" && url.host_str().is_some_and(is_loopback);
    require(url.scheme() == "https" || is_local, &format!("{key}: must start with https://"))
}
