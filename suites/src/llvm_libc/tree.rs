//! Finding the images, the architectures that each is for, and their loader.

use std::path::{Path, PathBuf};

use gpulane_model::{Arch, Command, LoaderKey, MASK_VARIABLES, Runner, Test, Vendor};

use super::params::Params;
use crate::build_fit::code_of;
use crate::device_code::DeviceCode;
use crate::discovery::{ARCH, DiscoveryError, Search};
use crate::file_glob::{GlobError, PathPattern};

const SUFFIX: &str = ".__build__";
/// The older loaders' own lock, which would let one test run however many GPUs there are.
const WHOLE_GPU: &str = "--no-parallelism";

struct Image {
    path: PathBuf,
    code: DeviceCode,
    /// By the triple in its path.
    vendor: Option<Vendor>,
}

pub(crate) fn expand(search: &Search) -> Result<Vec<Test>, DiscoveryError> {
    let path = &search.rule.path;
    let per_arch = path.contains(ARCH);
    let mut tests = Vec::new();
    for archs in search.archs.chunks(if per_arch { 1 } else { search.archs.len() }) {
        let images = find_images(search, archs[0])?;
        if images.is_empty() {
            let reason = format!("no libc.test.*{SUFFIX} is there; build `check-libc-build`");
            tests.push(search.errored(path, archs.to_vec(), reason));
            continue;
        }
        let mut archs = archs.to_vec();
        let has_code = images.iter().any(|image| !image.code.is_empty());
        if !per_arch && (has_code || images[0].vendor.is_none()) {
            let fit = search.fit(images.iter().map(|image| image.code.clone()).collect())?;
            tests.extend(fit.misfits.map(|(archs, why)| search.errored(path, archs, why)));
            archs = fit.archs;
        }
        let (before, mut unmatched) = (tests.len(), Vec::new());
        for &arch in &archs {
            let for_vendor = |image: &&Image| image.vendor.is_none_or(|one| one == arch.vendor());
            let own: Vec<&Image> = images.iter().filter(for_vendor).collect();
            unmatched.extend(own.is_empty().then_some(arch));
            tests.extend(own.into_iter().filter_map(|image| test_of(search, image, arch)));
        }
        if !unmatched.is_empty() && (search.options.archs_were_named || tests.len() == before) {
            tests.push(search.errored(path, unmatched, "it is built for another vendor".into()));
        }
    }
    Ok(tests)
}

/// One LLVM tree can hold both vendors' tests, and the host's, which are left out.
fn find_images(search: &Search, arch: Arch) -> Result<Vec<Image>, GlobError> {
    let path = &search.rule.path;
    let pattern = match path.ends_with(SUFFIX) {
        true => path.clone(),
        false => format!("{path}/**/libc.test.*{SUFFIX}"),
    };
    let mut images = Vec::new();
    PathPattern::new(&pattern)?.find(search.root, &arch.to_string(), &mut |path, _| {
        path.to_str().ok_or_else(|| GlobError::NotUtf8(path.to_owned()))?;
        images.push(Image { path: path.to_owned(), code: code_of(path), vendor: vendor_of(path) });
        if images.len() > search.room { Err(GlobError::TooMany) } else { Ok(()) }
    })?;
    if images.iter().any(|image| image.vendor.is_some()) {
        images.retain(|image| image.vendor.is_some() || !image.code.is_empty());
    }
    images.sort_by(|a, b| a.path.cmp(&b.path));
    images.dedup_by(|a, b| a.path == b.path);
    Ok(images)
}

fn vendor_of(path: &Path) -> Option<Vendor> {
    path.parent()?.iter().rev().find_map(|folder| match folder.to_str()? {
        folder if folder.contains("nvptx64-nvidia-") => Some(Vendor::Nvidia),
        folder if folder.contains("-amd-amdhsa") => Some(Vendor::Amd),
        _ => None,
    })
}

fn test_of(search: &Search, image: &Image, arch: Arch) -> Option<Test> {
    let (file, folder) = (image.path.file_name()?.to_str()?, image.path.parent()?);
    let name = search.name(&format!("{}{}", search.rule.prefix, file.strip_suffix(SUFFIX)?));
    if !search.keeps(&name) {
        return None;
    }
    let errored = |reason| Some(search.errored(&name, vec![arch], reason));
    if !image.code.runs_on(arch) {
        return errored(format!("it is built for {}, which {arch} cannot run", image.code));
    }
    let params_file = image.path.with_file_name(format!("{file}.params"));
    let Params { mut loader_args, args, env } = match Params::read(&params_file) {
        Ok(params) => params,
        Err(error) => return errored(format!("{}: {error}", params_file.display())),
    };
    if let Some(mask) = MASK_VARIABLES.iter().find(|mask| env.contains_key(**mask)) {
        return errored(format!("its .params set {mask}, which would move it off its GPU"));
    }
    let keys = [LoaderKey::Arch(arch), LoaderKey::Vendor(arch.vendor())];
    let loader = match keys.iter().any(|key| search.suite.loader.contains_key(key)) {
        true => None,
        false => match find_loader(folder, arch.vendor()) {
            None => return errored("no GPU loader is in its build tree; add a [loader]".into()),
            loader => loader,
        },
    };

    let path = image.path.to_str()?.to_owned();
    let words = [path.clone()].into_iter().chain(args).chain(search.rule.args.iter().cloned());
    let mut test = search.rule.test(name, Command::Words(words.collect()));
    test.alone |= loader_args.extract_if(.., |word| word == WHOLE_GPU).count() > 0;
    test.runner = Runner::LlvmLibc { loader, loader_args };
    test.archs = vec![arch];
    test.env.extend(env);
    test.cwd.get_or_insert(folder.to_str()?.to_owned());
    if !search.rule.path.contains(ARCH) {
        test.build_tree.get_or_insert(path);
    }
    Some(test)
}

/// The nearest one above the image, and there the newest generation.
fn find_loader(folder: &Path, vendor: Vendor) -> Option<String> {
    let older = match vendor {
        Vendor::Nvidia => "bin/nvptx-loader",
        Vendor::Amd => "bin/amdhsa-loader",
    };
    let places =
        folder.ancestors().flat_map(|up| ["bin/llvm-gpu-loader", older].map(|n| up.join(n)));
    places.into_iter().find(|path| path.is_file())?.to_str().map(str::to_owned)
}
