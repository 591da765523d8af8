//! Compile targets, and the vendors' rules for which GPUs run them.

use std::collections::BTreeSet;
use std::fmt;

use gpulane_model::{Arch, Vendor};

/// The same kernels built for several targets, of which the driver loads the one that fits.
pub type Module = BTreeSet<Target>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    Cubin(u32, Reach),
    Ptx(u32, Reach),
    /// Its `xnack` and `sramecc` modes are left out: they are settings, not architectures.
    Processor(Arch),
    Generic(&'static Generic),
    /// Compiled at run time, or newer than these tables.
    Any(Vendor),
}

/// The suffix of an NVIDIA target.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    Plain,
    Family,
    Exact,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Generic {
    name: &'static str,
    /// How its members' names start, so that a later stepping is one of them.
    members: &'static [&'static str],
}

const GENERICS: [Generic; 8] = [
    Generic {
        name: "gfx9-generic",
        members: &["gfx900", "gfx902", "gfx904", "gfx906", "gfx909", "gfx90c"],
    },
    Generic { name: "gfx9-4-generic", members: &["gfx94", "gfx95"] },
    Generic { name: "gfx10-1-generic", members: &["gfx101"] },
    Generic { name: "gfx10-3-generic", members: &["gfx103"] },
    Generic { name: "gfx11-generic", members: &["gfx110", "gfx115"] },
    Generic { name: "gfx11-7-generic", members: &["gfx117"] },
    Generic { name: "gfx12-generic", members: &["gfx120"] },
    Generic { name: "gfx12-5-generic", members: &["gfx125"] },
];

/// The values of `EF_AMDGPU_MACH` from 0x20 up, eight to a line.
const AMD_MACHINES: &str = "\
    gfx600 gfx601 gfx700 gfx701 gfx702 gfx703 gfx704 - \
    gfx801 gfx802 gfx803 gfx810 gfx900 gfx902 gfx904 gfx906 \
    gfx908 gfx909 gfx90c gfx1010 gfx1011 gfx1012 gfx1030 gfx1031 \
    gfx1032 gfx1033 gfx602 gfx705 gfx805 gfx1035 gfx1034 gfx90a \
    gfx940 gfx1100 gfx1013 gfx1150 gfx1103 gfx1036 gfx1101 gfx1102 \
    gfx1200 gfx1250 gfx1151 gfx941 gfx942 - gfx1201 gfx950 \
    gfx1310 gfx9-generic gfx10-1-generic gfx10-3-generic gfx11-generic gfx1152 - - \
    gfx1153 gfx12-generic gfx1251 gfx12-5-generic gfx1172 gfx1170 gfx1171 gfx9-4-generic \
    - - gfx11-7-generic";

impl Target {
    pub fn amd_machine(machine: u8) -> Self {
        let index = usize::from(machine).checked_sub(0x20);
        Self::amd(index.and_then(|index| AMD_MACHINES.split(' ').nth(index)).unwrap_or_default())
    }

    /// From a target id such as `gfx90a:xnack+`.
    pub fn amd(id: &str) -> Self {
        let name = id.split(':').next().unwrap_or_default();
        if let Some(generic) = GENERICS.iter().find(|generic| generic.name == name) {
            return Self::Generic(generic);
        }
        let arch = name.parse().ok().filter(|arch: &Arch| arch.vendor() == Vendor::Amd);
        arch.map_or(Self::Any(Vendor::Amd), Self::Processor)
    }

    /// From a name such as `sm_90a`.
    pub fn cubin(name: &str) -> Self {
        let (digits, reach) = match (name.strip_suffix('a'), name.strip_suffix('f')) {
            (Some(digits), _) => (digits, Reach::Exact),
            (_, Some(digits)) => (digits, Reach::Family),
            _ => (name, Reach::Plain),
        };
        let number = digits.strip_prefix("sm_").and_then(|digits| digits.parse().ok());
        number.map_or(Self::Any(Vendor::Nvidia), |number| Self::Cubin(number, reach))
    }

    pub fn runs_on(self, arch: Arch) -> bool {
        match self {
            Self::Cubin(built, reach) | Self::Ptx(built, reach) => {
                arch.sm_number().is_some_and(|gpu| match (self, reach) {
                    (_, Reach::Exact) => gpu == built,
                    (Self::Ptx(..), Reach::Plain) => gpu >= built,
                    _ => gpu >= built && gpu / 10 == built / 10,
                })
            }
            Self::Processor(built) => arch == built,
            Self::Generic(generic) => {
                let name = arch.to_string();
                generic.members.iter().any(|start| name.starts_with(start))
            }
            Self::Any(vendor) => arch.vendor() == vendor,
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let suffix = |reach| match reach {
            Reach::Plain => "",
            Reach::Family => "f",
            Reach::Exact => "a",
        };
        match *self {
            Self::Cubin(number, reach) => write!(f, "sm_{number}{}", suffix(reach)),
            Self::Ptx(number, reach) => write!(f, "compute_{number}{}", suffix(reach)),
            Self::Processor(arch) => arch.fmt(f),
            Self::Generic(generic) => f.write_str(generic.name),
            Self::Any(Vendor::Nvidia) => f.write_str("any NVIDIA GPU"),
            Self::Any(Vendor::Amd) => f.write_str("any AMD GPU"),
        }
    }
}
