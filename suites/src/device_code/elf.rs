//! The header and sections of a 64-bit little-endian ELF file, which is all that GPUs use.

use gpulane_model::Vendor;

use super::region::{Reader, Region, Stop, c_string, number};
use super::target::{Reach, Target};

const EM_CUDA: u64 = 190;
const EM_AMDGPU: u64 = 224;
const SHT_NOBITS: u64 = 8;
const SHF_EXECINSTR: u64 = 4;
const SECTION_HEADER_BYTES: usize = 64;

pub struct Elf {
    file: Region,
    header: Vec<u8>,
}

pub struct Sections {
    file: Region,
    headers: Vec<u8>,
    names: Vec<u8>,
}

impl Elf {
    pub fn open(reader: &mut Reader, file: Region) -> Result<Self, Stop> {
        let header = reader.read(file.part(0, 64)?)?;
        if header.starts_with(b"\x7fELF\x02\x01") {
            Ok(Self { file, header })
        } else {
            Err(Stop::Malformed)
        }
    }

    /// The target of a cubin or an AMDGPU code object; `None` for a host's program.
    pub fn device_target(&self, reader: &mut Reader) -> Result<Option<Target>, Stop> {
        let flags = number::<4>(&self.header, 48)? as u32;
        let reach = |exact| if exact { Reach::Exact } else { Reach::Plain };
        Ok(Some(match (number::<2>(&self.header, 18)?, number::<1>(&self.header, 8)?) {
            (EM_AMDGPU, _) => Target::amd_machine(flags as u8),
            (EM_CUDA, 7) => Target::Cubin(flags & 0xff, reach(flags & 0x800 != 0)),
            (EM_CUDA, 8) => {
                let exact = flags & 0x8 != 0 || self.is_marked_exact(reader)?;
                Target::Cubin(flags >> 8 & 0xff, reach(exact))
            }
            (EM_CUDA, _) => Target::Any(Vendor::Nvidia),
            _ => return Ok(None),
        }))
    }

    pub fn sections(&self, reader: &mut Reader) -> Result<Sections, Stop> {
        let table_bytes = number::<2>(&self.header, 60)? * SECTION_HEADER_BYTES as u64;
        let headers = reader.read(self.file.part(number::<8>(&self.header, 40)?, table_bytes)?)?;
        let mut sections = Sections { file: self.file, headers, names: Vec::new() };
        let names = sections.headers().nth(number::<2>(&self.header, 62)? as usize);
        if let Some(names) = names {
            sections.names = reader.read(sections.content(names)?)?;
        }
        Ok(sections)
    }

    /// Since CUDA 13, the `a` of `sm_90a` is a record of `.nv.compat`.
    fn is_marked_exact(&self, reader: &mut Reader) -> Result<bool, Stop> {
        let Some(section) = self.sections(reader)?.named(".nv.compat")? else { return Ok(false) };
        let records = reader.read(section.at_most(4096))?;
        let mut rest = records.as_slice();
        while let Some((&[form, attribute, low, high], tail)) = rest.split_first_chunk() {
            if (form, attribute) == (2, 9) {
                return Ok(low != 0);
            }
            // Form 4 holds the length of a value that follows; the others hold their value.
            let skipped = if form == 4 { u16::from_le_bytes([low, high]) } else { 0 };
            rest = tail.get(usize::from(skipped)..).unwrap_or_default();
        }
        Ok(false)
    }
}

impl Sections {
    pub fn named(&self, name: &str) -> Result<Option<Region>, Stop> {
        for header in self.headers() {
            let tail = self.names.get(number::<4>(header, 0)? as usize..).unwrap_or_default();
            let found = c_string(&tail[..tail.len().min(name.len() + 1)]);
            if found == name.as_bytes() && number::<4>(header, 4)? != SHT_NOBITS {
                return self.content(header).map(Some);
            }
        }
        Ok(None)
    }

    pub fn hold_instructions(&self) -> bool {
        self.headers().any(|header| number::<8>(header, 8).is_ok_and(|f| f & SHF_EXECINSTR != 0))
    }

    fn headers(&self) -> impl Iterator<Item = &[u8]> {
        self.headers.chunks(SECTION_HEADER_BYTES)
    }

    fn content(&self, header: &[u8]) -> Result<Region, Stop> {
        self.file.part(number::<8>(header, 24)?, number::<8>(header, 32)?)
    }
}
