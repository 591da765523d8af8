//! The temporary folder, and the programs compiled into it.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::tool;

/// `TMPFS_MAGIC` and `RAMFS_MAGIC` of statfs(2).
const MEMORY_FILESYSTEMS: [u32; 2] = [0x0102_1994, 0x8584_58f6];

pub struct Scratch {
    folder: TempDir,
}

impl Scratch {
    pub fn new(parent: &Path) -> Result<Self> {
        let folder = TempDir::with_prefix_in("gpulane-bench-", std::path::absolute(parent)?);
        Ok(Self { folder: folder.context("cannot make a folder in --scratch-dir")? })
    }

    /// In memory, storing results durably would cost nothing.
    pub fn require_disk(&self) -> Result<()> {
        let kind = rustix::fs::statfs(self.folder.path())?.f_type as u32;
        ensure!(
            !MEMORY_FILESYSTEMS.contains(&kind),
            "{} is in memory; name a folder on a disk with --scratch-dir",
            self.folder.path().display()
        );
        Ok(())
    }

    pub fn fresh_folder(&self) -> Result<TempDir> {
        Ok(TempDir::with_prefix_in("run-", self.folder.path())?)
    }

    /// Writes out what is pending, so that no runner pays for another's files.
    pub fn flush(&self) -> Result<()> {
        Ok(rustix::fs::syncfs(File::open(self.folder.path())?)?)
    }

    /// Where a file of this name belongs. It is text because suite files have to name it.
    pub fn path_of(&self, name: &str) -> Result<String> {
        let path = self.folder.path().join(name);
        Ok(path.to_str().context("--scratch-dir is not UTF-8")?.to_owned())
    }

    /// Returns the program's path.
    pub fn compile_c(&self, name: &str, source: &str) -> Result<String> {
        self.compile(&mut Command::new("cc"), name, "c", source)
    }

    /// Builds machine code for `arch`, so that no test's time goes on compiling PTX.
    pub fn compile_cuda(&self, name: &str, source: &str, arch: &str) -> Result<String> {
        self.compile(Command::new("nvcc").arg(format!("-arch={arch}")), name, "cu", source)
    }

    fn compile(
        &self,
        compiler: &mut Command,
        name: &str,
        extension: &str,
        source: &str,
    ) -> Result<String> {
        let (program, file) = (self.path_of(name)?, format!("{name}.{extension}"));
        fs::write(self.path_of(&file)?, source)?;
        tool::output(compiler.args(["-O2", "-o", name, &file]).current_dir(self.folder.path()))
            .with_context(|| format!("cannot compile {file}"))?;
        Ok(program)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_c_programs_compile_without_warnings() {
        let scratch = Scratch::new(&std::env::temp_dir()).unwrap();
        for (name, source) in [
            ("spawn_loop", include_str!("../programs/spawn_loop.c")),
            ("stopwatch", include_str!("../programs/stopwatch.c")),
            ("take_device", include_str!("../programs/take_device.c")),
        ] {
            let mut strict = Command::new("cc");
            scratch
                .compile(strict.args(["-Wall", "-Wextra", "-Werror"]), name, "c", source)
                .unwrap();
        }
    }
}
