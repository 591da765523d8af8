//! A program's device code as a whole.

use std::collections::BTreeSet;
use std::fmt;
use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::path::Path;

use gpulane_model::Arch;

use super::elf::Elf;
use super::region::{Reader, Region, Stop};
use super::target::{Module, Target};
use super::{bundle, fatbin, offload_image};

/// The targets that a program holds code for. Empty means that nothing can be told, not that it
/// needs no GPU: kernels may be in a shared library, or be compiled at run time.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct DeviceCode {
    modules: BTreeSet<Module>,
}

/// Reads headers only. Anything but a sound ELF file with device code gives an empty answer.
pub fn read(path: &Path) -> io::Result<DeviceCode> {
    // Opening a named pipe would block, and reading it would take the program's input.
    if !fs::metadata(path)?.is_file() {
        return Ok(DeviceCode::default());
    }
    read_from(&mut File::open(path)?)
}

pub fn read_from(source: &mut (impl Read + Seek)) -> io::Result<DeviceCode> {
    let (mut reader, file) = Reader::new(source)?;
    let mut code = DeviceCode::default();
    match code.scan(&mut reader, file) {
        Ok(()) | Err(Stop::ReadEnough) => Ok(code),
        // The part that could not be read may be the one that fits: never refuse on a guess.
        Err(Stop::Malformed) => Ok(DeviceCode::default()),
        Err(Stop::Io(error)) => Err(error),
    }
}

impl DeviceCode {
    pub fn is_empty(&self) -> bool {
        self.modules.is_empty()
    }

    /// Whether such a GPU can load any of the code; true when there is none. One module is
    /// enough, since programs carry kernels that they launch only on other GPUs.
    pub fn runs_on(&self, arch: Arch) -> bool {
        self.is_empty() || self.modules.iter().any(|module| loads(module, arch))
    }

    /// The members of `present` to run on: those that can load every module or, failing that,
    /// those that can load any. A library built for every GPU then does not attract a test that
    /// was built for one.
    pub fn choose(&self, present: &[Arch]) -> Vec<Arch> {
        let (whole, part): (Vec<Arch>, Vec<Arch>) = (present.iter())
            .filter(|&&arch| self.runs_on(arch))
            .partition(|&&arch| self.modules.iter().all(|module| loads(module, arch)));
        if whole.is_empty() { part } else { whole }
    }

    fn scan(&mut self, reader: &mut Reader, file: Region) -> Result<(), Stop> {
        let elf = Elf::open(reader, file)?;
        let mut found = |module: Module| {
            if !module.is_empty() {
                self.modules.insert(module);
            }
        };
        if let Some(target) = elf.device_target(reader)? {
            found(Module::from([target]));
            return Ok(());
        }
        let sections = elf.sections(reader)?;
        if let Some(section) = sections.named(".nv_fatbin")? {
            fatbin::scan(reader, section, &mut found)?;
        }
        if let Some(section) = sections.named(".llvm.offloading")? {
            found(offload_image::scan(reader, section)?);
        }
        if let Some(section) = sections.named(".hip_fatbin")? {
            bundle::scan(reader, section, &mut found)?;
        }
        Ok(())
    }
}

fn loads(module: &Module, arch: Arch) -> bool {
    module.iter().any(|target| target.runs_on(arch))
}

impl fmt::Display for DeviceCode {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.is_empty() {
            return f.write_str("any GPU");
        }
        let targets: BTreeSet<&Target> = self.modules.iter().flatten().collect();
        f.write_str(&targets.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "))
    }
}
