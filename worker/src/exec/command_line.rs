//! The little that is read of a command: its loader's options, and which file holds the GPU code.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use super::error::ExecError;

/// Only these know `--no-parallelism`. Newer LLVM makes them links to [`NEW_LOADER`].
const OLD_LOADERS: [&str; 4] = ["amdhsa-loader", "nvptx-loader", "amdhsa_loader", "nvptx_loader"];
const NEW_LOADER: &str = "llvm-gpu-loader";

#[derive(Debug, PartialEq)]
pub(super) struct CommandLine {
    /// Never empty.
    pub words: Vec<OsString>,
    /// What the loader loads, else the program.
    pub image: Option<PathBuf>,
    pub wants_whole_gpu: bool,
}

impl CommandLine {
    pub fn new(loader: Option<&Path>, mut words: Vec<OsString>) -> Result<Self, ExecError> {
        // libc++ puts the option straight after its executor, be that a loader or not.
        let mut wants_whole_gpu = false;
        if let Some(loader) = loader {
            words.insert(0, loader.into());
        } else if words.first().is_some_and(|word| is_no_parallelism(word)) {
            words.remove(0);
            wants_whole_gpu = true;
        }
        let program = Path::new(words.first().ok_or(ExecError::NoCommand)?).to_owned();
        let is_loader = is_named(&program, &OLD_LOADERS) || is_named(&program, &[NEW_LOADER]);
        if loader.is_none() && !is_loader {
            return Ok(Self { image: locate(&program), words, wants_whole_gpu });
        }

        let image_at = 1 + options_length(&words[1..]);
        let image = words.get(image_at).map(PathBuf::from);
        // A loader would exit with 1, just like a test that fails.
        if let Some(missing) = image.as_ref().filter(|image| is_path(image) && !image.exists()) {
            return Err(ExecError::NoImage(missing.clone()));
        }
        let flags: Vec<_> = words.extract_if(1..image_at, |word| is_no_parallelism(word)).collect();
        wants_whole_gpu |= !flags.is_empty();
        if wants_whole_gpu && knows_no_parallelism(&program) {
            words.insert(1, "--no-parallelism".into());
        }
        Ok(Self { words, image, wants_whole_gpu })
    }
}

fn is_no_parallelism(word: &OsStr) -> bool {
    word == "--no-parallelism" || word == "-no-parallelism"
}

fn is_named(program: &Path, names: &[&str]) -> bool {
    program.file_name().is_some_and(|own| names.iter().any(|name| own == *name))
}

fn is_path(word: &Path) -> bool {
    word.as_os_str().as_encoded_bytes().contains(&b'/')
}

fn knows_no_parallelism(loader: &Path) -> bool {
    let file = locate(loader).and_then(|path| path.canonicalize().ok());
    file.is_some_and(|file| is_named(&file, &OLD_LOADERS))
}

fn locate(program: &Path) -> Option<PathBuf> {
    if is_path(program) {
        return Some(program.to_owned());
    }
    let folders = std::env::var_os("PATH")?;
    std::env::split_paths(&folders).map(|folder| folder.join(program)).find(|path| path.is_file())
}

/// How many words come before the image. An option's value is told from the image by not being a
/// file, which needs no list of any loader's options.
fn options_length(words: &[OsString]) -> usize {
    let mut may_be_value = false;
    for (index, word) in words.iter().enumerate() {
        let bytes = word.as_encoded_bytes();
        if word == "--" {
            return index + 1;
        } else if bytes.starts_with(b"-") && word != "-" {
            may_be_value = !bytes.contains(&b'=') && !is_no_parallelism(word);
            continue;
        }
        let is_number = bytes.iter().all(u8::is_ascii_digit);
        let is_last = index + 1 == words.len();
        if !may_be_value || is_last || word == "-" || (!is_number && Path::new(word).is_file()) {
            return index;
        }
        may_be_value = false;
    }
    words.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The words to run, the image, and whether the GPU is wanted whole.
    fn read(loader: Option<&Path>, line: &str) -> (String, String, bool) {
        let line = CommandLine::new(loader, line.split(' ').map(Into::into).collect()).unwrap();
        let words = line.words.join(OsStr::new(" ")).into_string().unwrap();
        (words, line.image.unwrap_or_default().display().to_string(), line.wants_whole_gpu)
    }

    #[test]
    fn only_the_words_before_the_image_are_the_loaders() {
        for (given, run, image, whole) in [
            ("--threads 4 --no-parallelism /bin/sh a", "--threads 4 /bin/sh a", "/bin/sh", true),
            (
                "--verbose /bin/sh --no-parallelism",
                "--verbose /bin/sh --no-parallelism",
                "/bin/sh",
                false,
            ),
            ("--blocks=2 - --no-parallelism", "--blocks=2 - --no-parallelism", "-", false),
            ("--execdir /tmp -- /bin/sh x", "--execdir /tmp -- /bin/sh x", "/bin/sh", false),
        ] {
            let expected = (format!("load {run}"), image.to_owned(), whole);
            assert_eq!(read(Some(Path::new("load")), given), expected);
        }
    }

    #[test]
    fn the_arguments_of_a_program_that_is_no_loader_are_left_alone() {
        let own = "./t --no-parallelism";
        assert_eq!(read(None, own), (own.into(), "./t".into(), false));
        assert_eq!(read(None, "--no-parallelism ./t"), ("./t".into(), "./t".into(), true));
        let named = read(None, "bin/llvm-gpu-loader --no-parallelism /bin/sh");
        assert_eq!(named, ("bin/llvm-gpu-loader /bin/sh".into(), "/bin/sh".into(), true));
    }
}
