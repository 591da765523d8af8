//! HIP's `.hip_fatbin` section: one of Clang's offload bundles for each source file.

use std::io::Read;

use gpulane_model::Vendor;

use super::region::{Reader, Region, Stop, number};
use super::target::{Module, Target};

const MAGIC: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";
const COMPRESSED_MAGIC: &[u8] = b"CCOB";
const ZSTD: u64 = 1;
/// Room for the names of a hundred targets, which come first in a bundle.
const INDEX_BYTES: u64 = 8192;
/// zstd decodes whole blocks of at most 128 KiB, and the index is in the first.
const FIRST_BLOCK_BYTES: u64 = 132 << 10;
const DECODING_EFFORT: u64 = 400;

pub fn scan(
    reader: &mut Reader,
    mut section: Region,
    found: &mut impl FnMut(Module),
) -> Result<(), Stop> {
    while let Some(bundle) = reader.skip_padding(section)? {
        let start = reader.read(bundle.at_most(INDEX_BYTES))?;
        let (module, size) = if start.starts_with(COMPRESSED_MAGIC) {
            compressed(reader, bundle, &start)?
        } else {
            index(&start)?
        };
        found(module);
        section = bundle.after(size)?;
    }
    Ok(())
}

/// A bundle's targets and its size.
fn index(bytes: &[u8]) -> Result<(Module, u64), Stop> {
    let mut rest = bytes.strip_prefix(MAGIC).ok_or(Stop::Malformed)?;
    let count = number::<8>(rest, 0)?;
    rest = &rest[8..];
    let (mut module, mut end) = (Module::new(), MAGIC.len() as u64 + 8);
    for _ in 0..count {
        let (offset, size) = (number::<8>(rest, 0)?, number::<8>(rest, 8)?);
        let id_length = number::<8>(rest, 16)? as usize;
        let (id, tail) = rest[24..].split_at_checked(id_length).ok_or(Stop::Malformed)?;
        module.extend(target(&String::from_utf8_lossy(id)));
        end = end.max(offset.saturating_add(size));
        rest = tail;
    }
    Ok((module, end))
}

/// From an id such as `hipv4-amdgcn-amd-amdhsa--gfx90a:xnack+`. The host has an entry too.
fn target(id: &str) -> Option<Target> {
    let (_, processor) = id.split_once("-amd-amdhsa")?;
    Some(Target::amd(processor.find("gfx").map_or("", |start| &processor[start..])))
}

fn compressed(reader: &mut Reader, bundle: Region, header: &[u8]) -> Result<(Module, u64), Stop> {
    let unreadable = || Module::from([Target::Any(Vendor::Amd)]);
    let (header_size, size) = match number::<2>(header, 4)? {
        // The first version does not say where it ends, so it stands for those that follow.
        1 => (20, bundle.size),
        2 => (24, number::<4>(header, 8)?),
        3 => (32, number::<8>(header, 8)?),
        _ => return Ok((unreadable(), bundle.size)),
    };
    let payload = bundle.part(0, size)?.after(header_size)?;
    if number::<2>(header, 6)? != ZSTD {
        return Ok((unreadable(), size));
    }
    reader.spend(DECODING_EFFORT)?;
    let block = reader.read(payload.at_most(FIRST_BLOCK_BYTES))?;
    let decoder = zstd::Decoder::with_buffer(block.as_slice()).map_err(Stop::Io)?;
    let mut start = Vec::new();
    let decoded = decoder.single_frame().take(INDEX_BYTES).read_to_end(&mut start);
    decoded.map_err(|_| Stop::Malformed)?;
    Ok((index(&start)?.0, size))
}
