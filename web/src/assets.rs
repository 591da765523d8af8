//! The files that pages load, built into the binary.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::LazyLock;

#[derive(Debug, Clone, Copy, Hash)]
pub struct Asset {
    name: &'static str,
    pub content_type: &'static str,
    pub text: &'static str,
}

const ASSETS: &[Asset] = &[
    Asset {
        name: "style.css",
        content_type: "text/css; charset=utf-8",
        text: concat!(include_str!("../assets/base.css"), include_str!("../assets/pages.css")),
    },
    Asset {
        name: "dashboard.js",
        content_type: "text/javascript; charset=utf-8",
        text: include_str!("../assets/dashboard.js"),
    },
    Asset {
        name: "icon.svg",
        content_type: "image/svg+xml",
        text: include_str!("../assets/icon.svg"),
    },
];

pub fn asset(name: &str) -> Option<Asset> {
    ASSETS.iter().find(|asset| asset.name == name).copied()
}

/// The address changes with the content, so a browser may keep the file for ever.
pub(crate) fn link(name: &str) -> String {
    static VERSION: LazyLock<u64> = LazyLock::new(|| {
        let mut hasher = DefaultHasher::new();
        ASSETS.hash(&mut hasher);
        hasher.finish()
    });
    format!("/assets/{name}?v={:x}", *VERSION)
}
