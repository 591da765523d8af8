//! NVIDIA's `.nv_fatbin` section: a container for each source file, with an entry for each target.

use super::elf::Elf;
use super::region::{Reader, Region, Stop, number};
use super::target::{Module, Reach, Target};

const MAGIC: u64 = 0xba55_ed50;
const CONTAINER_HEADER_BYTES: u64 = 16;
const ENTRY_HEADER_BYTES: u64 = 48;
const PTX: u64 = 1;
const CUBIN: u64 = 2;
const EXACT: u64 = 0x10_0000;
const FAMILY: u64 = 0x20_0000;
/// A cubin with no code is about a kilobyte. Larger ones are not looked into.
const STUB_BYTES: u64 = 4096;

pub fn scan(
    reader: &mut Reader,
    mut section: Region,
    found: &mut impl FnMut(Module),
) -> Result<(), Stop> {
    while let Some(container) = reader.skip_padding(section)? {
        let header = reader.read(container.part(0, CONTAINER_HEADER_BYTES)?)?;
        let (header_size, size) = (number::<2>(&header, 6)?, number::<8>(&header, 8)?);
        if number::<4>(&header, 0)? != MAGIC || header_size < CONTAINER_HEADER_BYTES {
            return Err(Stop::Malformed);
        }
        found(module(reader, container.part(header_size, size)?)?);
        section = container.after(header_size + size)?;
    }
    Ok(())
}

fn module(reader: &mut Reader, mut entries: Region) -> Result<Module, Stop> {
    let mut module = Module::new();
    while entries.size > 0 {
        let header = reader.read(entries.part(0, ENTRY_HEADER_BYTES)?)?;
        let (header_size, size) = (number::<4>(&header, 4)?, number::<8>(&header, 8)?);
        if header_size < ENTRY_HEADER_BYTES {
            return Err(Stop::Malformed);
        }
        let payload = entries.part(header_size, size)?;
        let capability = number::<4>(&header, 28)? as u32;
        let reach = match number::<8>(&header, 40)? {
            flags if flags & EXACT != 0 => Reach::Exact,
            flags if flags & FAMILY != 0 => Reach::Family,
            _ => Reach::Plain,
        };
        module.extend(match number::<2>(&header, 0)? {
            PTX => Some(Target::Ptx(capability, reach)),
            CUBIN if is_stub(reader, payload)? => return Ok(Module::new()),
            CUBIN => Some(Target::Cubin(capability, reach)),
            _ => None,
        });
        entries = entries.after(header_size + size)?;
    }
    Ok(module)
}

/// nvcc's link step adds a cubin with no code, for its default target unless told another.
fn is_stub(reader: &mut Reader, cubin: Region) -> Result<bool, Stop> {
    if cubin.size > STUB_BYTES {
        return Ok(false);
    }
    match Elf::open(reader, cubin).and_then(|elf| elf.sections(reader)) {
        Ok(sections) => Ok(!sections.hold_instructions()),
        // It is compressed.
        Err(Stop::Malformed) => Ok(false),
        Err(other) => Err(other),
    }
}
