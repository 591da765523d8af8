//! Bounded reading. Every offset and size in a file is checked here, and every read is counted.

use std::io::{self, Read, Seek, SeekFrom};

/// What one scan may cost, in reads of a header: a few milliseconds.
const EFFORT: u64 = 4096;
/// The cost of reading this many bytes is that of one more header.
const BYTES_PER_EFFORT: u64 = 4096;

/// Why a scan ends early.
#[derive(Debug)]
pub enum Stop {
    Malformed,
    /// The modules read so far stand for the rest.
    ReadEnough,
    Io(io::Error),
}

/// A range of bytes that lies inside the file.
#[derive(Debug, Clone, Copy)]
pub struct Region {
    start: u64,
    pub size: u64,
}

impl Region {
    pub fn part(self, offset: u64, size: u64) -> Result<Self, Stop> {
        let rest = self.after(offset)?;
        if size > rest.size { Err(Stop::Malformed) } else { Ok(Self { size, ..rest }) }
    }

    pub fn after(self, offset: u64) -> Result<Self, Stop> {
        let size = self.size.checked_sub(offset).ok_or(Stop::Malformed)?;
        Ok(Self { start: self.start + offset, size })
    }

    pub fn at_most(self, size: u64) -> Self {
        Self { size: self.size.min(size), ..self }
    }
}

pub trait Source: Read + Seek {}

impl<T: Read + Seek> Source for T {}

pub struct Reader<'a> {
    source: &'a mut dyn Source,
    effort_left: u64,
}

impl<'a> Reader<'a> {
    pub fn new(source: &'a mut dyn Source) -> io::Result<(Self, Region)> {
        let size = source.seek(SeekFrom::End(0))?;
        Ok((Self { source, effort_left: EFFORT }, Region { start: 0, size }))
    }

    pub fn spend(&mut self, effort: u64) -> Result<(), Stop> {
        self.effort_left = self.effort_left.checked_sub(effort).ok_or(Stop::ReadEnough)?;
        Ok(())
    }

    pub fn read(&mut self, region: Region) -> Result<Vec<u8>, Stop> {
        self.spend(1 + region.size / BYTES_PER_EFFORT)?;
        let mut bytes = vec![0; region.size as usize];
        self.source.seek(SeekFrom::Start(region.start)).map_err(Stop::Io)?;
        self.source.read_exact(&mut bytes).map_err(Stop::Io)?;
        Ok(bytes)
    }

    /// What follows the zeros that a linker puts between the records of two object files.
    pub fn skip_padding(&mut self, mut region: Region) -> Result<Option<Region>, Stop> {
        while region.size > 0 {
            let bytes = self.read(region.at_most(4096))?;
            match bytes.iter().position(|&byte| byte != 0) {
                Some(zeros) => return region.after(zeros as u64).map(Some),
                None => region = region.after(bytes.len() as u64)?,
            }
        }
        Ok(None)
    }
}

/// The little-endian number of `WIDTH` bytes at `offset`.
pub fn number<const WIDTH: usize>(bytes: &[u8], offset: usize) -> Result<u64, Stop> {
    let field = bytes.get(offset..).and_then(<[u8]>::first_chunk::<WIDTH>);
    let field = field.ok_or(Stop::Malformed)?;
    Ok(field.iter().rev().fold(0, |sum, &byte| sum << 8 | u64::from(byte)))
}

/// The bytes before the first NUL.
pub fn c_string(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}
