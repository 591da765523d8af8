//! GPU architectures and their vendors.

use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

use utoipa::openapi::{ObjectBuilder, RefOr, Schema, Type};

use crate::closest;
use crate::text_form::{serde_as_text, word_enum};

word_enum! {
    Vendor, "vendor" {
        Nvidia = "nvidia",
        Amd = "amd",
    }
}

/// A compute capability such as `sm_90`, or an AMD processor such as `gfx90a`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Arch {
    vendor: Vendor,
    /// NVIDIA: major * 10 + minor. AMD: major << 8 | minor << 4 | stepping.
    number: u32,
}

/// In ascending order for each vendor. Anything newer than the last is taken on trust, so that a
/// new card works without a new release.
const KNOWN: &str = "sm_30 sm_32 sm_35 sm_37 sm_50 sm_52 sm_53 sm_60 sm_61 sm_62 sm_70 sm_72 \
    sm_75 sm_80 sm_86 sm_87 sm_88 sm_89 sm_90 sm_100 sm_101 sm_103 sm_107 sm_110 sm_120 sm_121 \
    gfx700 gfx701 gfx702 gfx703 gfx704 gfx705 gfx801 gfx802 gfx803 gfx805 gfx810 gfx900 gfx902 \
    gfx904 gfx906 gfx908 gfx909 gfx90a gfx90c gfx940 gfx941 gfx942 gfx950 gfx1010 gfx1011 gfx1012 \
    gfx1013 gfx1030 gfx1031 gfx1032 gfx1033 gfx1034 gfx1035 gfx1036 gfx1100 gfx1101 gfx1102 \
    gfx1103 gfx1150 gfx1151 gfx1152 gfx1153 gfx1170 gfx1200 gfx1201 gfx1250 gfx1251";

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("unknown architecture `{name}`; {advice}")]
pub struct ArchError {
    name: String,
    pub(crate) advice: String,
}

impl Arch {
    pub fn nvidia(major: u32, minor: u32) -> Self {
        Self { vendor: Vendor::Nvidia, number: major * 10 + minor }
    }

    pub fn amd(major: u32, minor: u32, stepping: u32) -> Self {
        Self { vendor: Vendor::Amd, number: major << 8 | (minor & 0xf) << 4 | (stepping & 0xf) }
    }

    pub fn vendor(self) -> Vendor {
        self.vendor
    }

    /// 90 for `sm_90`.
    pub fn sm_number(self) -> Option<u32> {
        (self.vendor == Vendor::Nvidia).then_some(self.number)
    }

    pub(crate) fn known_names() -> impl Iterator<Item = &'static str> {
        KNOWN.split_whitespace()
    }

    /// Refuses a well-formed name that no GPU has, such as `sm_91`, unless a GPU in `present`
    /// reports it. Apply it to what people type.
    pub fn check_exists(self, present: &[Arch]) -> Result<Self, ArchError> {
        // Parsed once: a suite may name an architecture in each of a million tests.
        static ALL: LazyLock<Vec<Arch>> =
            LazyLock::new(|| Arch::known_names().filter_map(Arch::parse).collect());
        let siblings = || ALL.iter().copied().filter(move |arch| arch.vendor == self.vendor);
        let newest = siblings().next_back().map_or(0, |arch| arch.number);
        // Far beyond the newest is a slip of the finger (`sm_900`), not next year's card.
        let plausible_successor = newest + 1..=newest + newest * 2 / 3;
        if present.contains(&self)
            || siblings().any(|arch| arch == self)
            || plausible_successor.contains(&self.number)
        {
            return Ok(self);
        }
        let name = self.to_string();
        let nearest = siblings().min_by_key(|arch| {
            let distance = strsim::damerau_levenshtein(&name, &arch.to_string());
            (distance, !present.contains(arch), arch.number.abs_diff(self.number))
        });
        Err(ArchError::new(&name, nearest.map(|arch| arch.to_string()).as_deref()))
    }

    fn parse(name: &str) -> Option<Self> {
        let decimal = |digits: &str, lengths: std::ops::RangeInclusive<usize>| {
            let plain = digits.bytes().all(|b| b.is_ascii_digit()) && !digits.starts_with('0');
            digits.parse::<u32>().ok().filter(|_| plain && lengths.contains(&digits.len()))
        };
        if let Some(digits) = name.strip_prefix("sm_") {
            return Some(Self { vendor: Vendor::Nvidia, number: decimal(digits, 2..=3)? });
        }
        let digits = name.strip_prefix("gfx")?;
        let (major, rest) = digits.split_at_checked(digits.len().checked_sub(2)?)?;
        let mut hex = rest.chars().map(|c| c.to_digit(16));
        Some(Self::amd(decimal(major, 1..=2)?, hex.next()??, hex.next()??))
    }
}

impl ArchError {
    fn new(name: &str, suggestion: Option<&str>) -> Self {
        let advice = match suggestion {
            Some(other) => format!("did you mean `{other}`?"),
            None => {
                "write it like `sm_90` or `gfx942` (`gpulane devices` lists this host's)".into()
            }
        };
        Self { name: name.to_owned(), advice }
    }
}

impl FromStr for Arch {
    type Err = ArchError;

    fn from_str(text: &str) -> Result<Self, ArchError> {
        let name = text.trim().to_ascii_lowercase();
        Self::parse(&name).ok_or_else(|| {
            // Compile targets (`compute_90`, `gfx90a:xnack+`) and `9.0` still name one kind of GPU.
            let processor = name.split(':').next().unwrap_or_default();
            let digits: String = name.chars().filter(char::is_ascii_digit).collect();
            let guesses = [processor.to_owned(), format!("sm_{digits}"), format!("gfx{digits}")];
            let exact = guesses.iter().find_map(|g| Self::known_names().find(|known| known == g));
            ArchError::new(text, exact.or_else(|| closest(&name, Self::known_names())))
        })
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&match self.vendor {
            Vendor::Nvidia => format!("sm_{}", self.number),
            Vendor::Amd => format!("gfx{}{:02x}", self.number >> 8, self.number & 0xff),
        })
    }
}

serde_as_text!(Arch, "an architecture such as \"sm_90\" or \"gfx942\"");

impl utoipa::ToSchema for Arch {}

impl utoipa::PartialSchema for Arch {
    fn schema() -> RefOr<Schema> {
        ObjectBuilder::new().schema_type(Type::String).examples(["sm_90", "gfx942"]).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn typed(text: &str) -> Result<Arch, ArchError> {
        text.parse::<Arch>()?.check_exists(&[])
    }

    #[test]
    fn every_known_name_reads_back_in_any_case() {
        for name in Arch::known_names() {
            assert_eq!(typed(&name.to_uppercase()).unwrap().to_string(), name);
        }
        assert_eq!(Arch::amd(9, 0, 10).to_string(), "gfx90a");
        assert_eq!(Arch::nvidia(12, 0).to_string(), "sm_120");
    }

    #[test]
    fn a_slip_names_its_likely_fix() {
        for (slip, fix) in [
            ("sm90", "sm_90"),
            ("sm_91", "sm_90"),
            ("sm_90a", "sm_90"),
            ("compute_80", "sm_80"),
            ("8.6", "sm_86"),
            ("gfx943", "gfx942"),
            ("gfx_942", "gfx942"),
            ("gfx90a:xnack+", "gfx90a"),
        ] {
            let message = typed(slip).unwrap_err().to_string();
            assert!(message.ends_with(&format!("did you mean `{fix}`?")), "{slip}: {message}");
        }
        for nonsense in ["", "sm_900", "gfx", "gfxé1", "sm_+9", "hopper"] {
            assert!(typed(nonsense).is_err(), "{nonsense}");
        }
    }

    #[test]
    fn newer_cards_and_cards_that_are_present_are_accepted() {
        assert!(typed("sm_130").is_ok() && typed("gfx1300").is_ok());
        let odd = Arch::nvidia(9, 1);
        assert_eq!(odd.check_exists(&[odd]), Ok(odd));
    }
}
