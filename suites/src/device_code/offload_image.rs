//! LLVM's `.llvm.offloading` section, where an OpenMP program keeps an image for each target.

use gpulane_model::Vendor;

use super::region::{Reader, Region, Stop, c_string, number};
use super::target::{Module, Target};

const MAGIC: &[u8] = b"\x10\xff\x10\xad";
const HEADER_BYTES: u64 = 32;
const ENTRY_BYTES: u64 = 40;
const OBJECT: u64 = 1;
const CUBIN: u64 = 3;
const LONGEST_STRING: u64 = 128;

pub fn scan(reader: &mut Reader, mut section: Region) -> Result<Module, Stop> {
    let mut module = Module::new();
    while let Some(start) = reader.skip_padding(section)? {
        let header = reader.read(start.part(0, HEADER_BYTES)?)?;
        let binary = start.part(0, number::<8>(&header, 8)?)?;
        if !header.starts_with(MAGIC) || binary.size < HEADER_BYTES {
            return Err(Stop::Malformed);
        }
        let (count, pair_bytes) = match number::<4>(&header, 4)? {
            1 => (1, 16),
            2 => (number::<8>(&header, 24)?, 24),
            _ => return Err(Stop::Malformed),
        };
        let entries = binary.after(number::<8>(&header, 16)?)?;
        for index in 0..count {
            let entry = reader.read(entries.part(index * ENTRY_BYTES, ENTRY_BYTES)?)?;
            module.extend(target(reader, binary, &entry, pair_bytes)?);
        }
        section = start.after(binary.size)?;
    }
    Ok(module)
}

fn target(
    reader: &mut Reader,
    binary: Region,
    entry: &[u8],
    pair_bytes: u64,
) -> Result<Option<Target>, Stop> {
    let pairs = binary.after(number::<8>(entry, 8)?)?;
    let (mut triple, mut arch) = (String::new(), String::new());
    for index in 0..number::<8>(entry, 16)? {
        let pair = reader.read(pairs.part(index * pair_bytes, pair_bytes)?)?;
        let mut string = |field| {
            let bytes =
                reader.read(binary.after(number::<8>(&pair, field)?)?.at_most(LONGEST_STRING))?;
            Ok(String::from_utf8_lossy(c_string(&bytes)).into_owned())
        };
        match string(0)?.as_str() {
            "triple" => triple = string(8)?,
            "arch" => arch = string(8)?,
            _ => {}
        }
    }
    // Other kinds of image are compiled at run time, for the GPU at hand.
    let is_machine_code = matches!(number::<2>(entry, 0)?, OBJECT | CUBIN);
    Ok(match (triple.split('-').nth(1), is_machine_code) {
        (Some("nvidia"), true) => Some(Target::cubin(&arch)),
        (Some("nvidia"), false) => Some(Target::Any(Vendor::Nvidia)),
        (Some("amd"), true) => Some(Target::amd(&arch)),
        (Some("amd"), false) => Some(Target::Any(Vendor::Amd)),
        _ => None,
    })
}
