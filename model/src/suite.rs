//! A suite as users write it, in `gpulane.toml` or as JSON.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, de};
use utoipa::ToSchema;

use crate::text_form::{is_default, serde_as_text, word_enum};
use crate::{Arch, Case, Condition, Features, Pattern, ResourceIds, Runner, Span, Vendor, closest};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Suite {
    /// History is kept under this name.
    pub name: String,
    /// Where to run when the run names no architectures.
    pub archs: Vec<Arch>,
    pub timeout: Option<Span>,
    pub pin: Pin,
    pub cwd: Option<String>,
    pub env: BTreeMap<String, String>,
    pub skip_exit_code: Option<u8>,
    pub pass_pattern: Option<Pattern>,
    pub fail_pattern: Option<Pattern>,
    pub skip_pattern: Option<Pattern>,
    #[schema(value_type = BTreeMap<String, crate::Feature>)]
    pub features: Features,
    /// Words put before each GPU test's command, by vendor or architecture.
    #[schema(value_type = BTreeMap<String, Vec<String>>)]
    pub loader: BTreeMap<LoaderKey, Vec<String>>,
    pub test: Vec<Test>,
    /// Expanded into tests by the client, which can see the files.
    #[schema(max_items = 0)]
    pub discover: Vec<Discover>,
}

word_enum! {
    /// How a test is told which GPU it has.
    #[derive(Default)]
    Pin, "way to pin" {
        #[default]
        Uuid = "uuid",
        Index = "index",
    }
}

word_enum! {
    DiscoverKind, "kind of discovery" {
        Glob = "glob",
        Ctest = "ctest",
        Lit = "lit",
        LlvmLibc = "llvm-libc",
        Gtest = "gtest",
        Pytest = "pytest",
    }
}

/// `[[test]]` and `[[discover]]` share their options. `#[serde(flatten)]` would lose the line of an
/// error and accept unknown keys, so the fields are repeated by a macro.
macro_rules! test_options {
    (
        tests { $($(#[$test_meta:meta])* $of_test:ident: $test_type:ty,)+ }
        rules { $($(#[$rule_meta:meta])* $of_rule:ident: $rule_type:ty,)+ }
        both { $($(#[$meta:meta])* $option:ident: $type:ty,)+ }
    ) => {
        #[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
        #[serde(deny_unknown_fields)]
        pub struct Test {
            pub name: String,
            pub command: Command,
            $(
                $(#[$meta])*
                #[serde(default, skip_serializing_if = "is_default")]
                pub $option: $type,
            )+
            $(
                $(#[$test_meta])*
                #[serde(default, skip_serializing_if = "is_default")]
                pub $of_test: $test_type,
            )+
        }

        /// A rule that finds tests, with the options that each of them gets.
        #[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
        #[serde(deny_unknown_fields)]
        pub struct Discover {
            pub kind: DiscoverKind,
            pub path: String,
            $(
                $(#[$rule_meta])*
                #[serde(default, skip_serializing_if = "is_default")]
                pub $of_rule: $rule_type,
            )+
            $(
                #[serde(default, skip_serializing_if = "is_default")]
                pub $option: $type,
            )+
        }

        impl Test {
            pub fn new(name: String, command: Command) -> Self {
                Self {
                    name,
                    command,
                    $($option: Default::default(),)+
                    $($of_test: Default::default(),)+
                }
            }
        }

        impl Discover {
            pub fn new(kind: DiscoverKind, path: String) -> Self {
                Self {
                    kind,
                    path,
                    $($option: Default::default(),)+
                    $($of_rule: Default::default(),)+
                }
            }

            /// A test with this rule's options.
            pub fn test(&self, name: String, command: Command) -> Test {
                Test { $($option: self.$option.clone(),)+ ..Test::new(name, command) }
            }
        }
    };
}

test_options! {
    tests {
        runner: Runner,
        /// If there are any, they are the tests, and `name` only names their process. The timeout
        /// and the conditions apply to each.
        cases: Vec<Case>,
        /// Skipped, with this as the reason.
        skip_reason: Option<String>,
        /// It cannot be run, for this reason.
        error_reason: Option<String>,
        /// No filter or label leaves it out, as it stands for tests that could not be listed.
        unfiltered: bool,
    }
    rules {
        /// Put before each name.
        prefix: String,
        /// Globs over names to leave out.
        exclude: Vec<String>,
        /// Passed to each program.
        args: Vec<String>,
        /// The command that starts the tool whose tests these are.
        tool: Vec<String>,
        /// CTest's `-C`.
        build_config: Option<String>,
        resource_ids: Option<ResourceIds>,
        /// How many slots of CTest's resource groups one GPU has.
        gpu_slots: Option<u32>,
    }
    both {
        /// The test exists only on these architectures. Empty means all of the run's.
        archs: Vec<Arch>,
        env: BTreeMap<String, String>,
        cwd: Option<String>,
        timeout: Option<Span>,
        /// 1 by default; 0 for a host-only step.
        gpus: Option<u32>,
        /// The least memory that each of its GPUs must have.
        memory_mib: u32,
        /// Never shares its GPU.
        alone: bool,
        /// Skipped unless all of these hold.
        requires: Vec<Condition>,
        /// Skipped if any of these holds.
        unsupported: Vec<Condition>,
        /// Expected to fail or crash if any of these holds.
        xfail: Vec<Condition>,
        skip_exit_code: Option<u8>,
        pass_pattern: Option<Pattern>,
        fail_pattern: Option<Pattern>,
        skip_pattern: Option<Pattern>,
        /// A file that the output must equal.
        reference_output: Option<String>,
        /// Words to select it by.
        labels: Vec<String>,
        /// It starts after the tests of these names, if they are in the run.
        depends: Vec<String>,
        fixtures_setup: Vec<String>,
        /// It runs after these fixtures' set-ups, unless one fails, and before their clean-ups.
        fixtures_required: Vec<String>,
        fixtures_cleanup: Vec<String>,
        /// It never runs beside another of the run's tests that names one of these.
        resource_lock: Vec<String>,
        /// None of the run's other tests runs beside it.
        run_serial: bool,
        /// Tests that name the same one share files, so their architectures take turns.
        build_tree: Option<String>,
    }
}

impl Test {
    /// The names that get a verdict.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        let own = self.cases.is_empty().then_some(self.name.as_str());
        own.into_iter().chain(self.cases.iter().map(|case| case.name.as_str()))
    }
}

/// An array runs as it is; a string runs under `sh -c`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, ToSchema)]
#[serde(untagged)]
pub enum Command {
    Words(Vec<String>),
    Shell(String),
}

impl<'de> Deserialize<'de> for Command {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        struct Visitor;
        impl<'de> de::Visitor<'de> for Visitor {
            type Value = Command;
            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a command such as [\"./test\", \"1\"] or \"./test 1\"")
            }
            fn visit_str<E>(self, line: &str) -> Result<Command, E> {
                Ok(Command::Shell(line.to_owned()))
            }
            fn visit_seq<A: de::SeqAccess<'de>>(self, words: A) -> Result<Command, A::Error> {
                Vec::deserialize(de::value::SeqAccessDeserializer::new(words)).map(Command::Words)
            }
        }
        input.deserialize_any(Visitor)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum LoaderKey {
    Vendor(Vendor),
    Arch(Arch),
}

impl FromStr for LoaderKey {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.parse().map(Self::Vendor).or_else(|_| text.parse().map(Self::Arch)).map_err(|error| {
            let vendors = Vendor::ALL.iter().map(|vendor| vendor.as_str());
            match closest(text, vendors) {
                Some(vendor) => format!("unknown vendor `{text}`; did you mean `{vendor}`?"),
                None => format!("a loader is for `nvidia`, `amd` or an architecture: {error}"),
            }
        })
    }
}

impl fmt::Display for LoaderKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Vendor(vendor) => vendor.fmt(f),
            Self::Arch(arch) => arch.fmt(f),
        }
    }
}

serde_as_text!(LoaderKey, "a vendor or an architecture");
