//! Numbers and names as people read them. Templates pass values by reference, hence `Borrow`.

use std::borrow::Borrow;

/// `850 ms`, `12.3 s`, `4 m 07 s`, `1 h 02 m`
pub fn duration(ms: impl Borrow<u64>) -> String {
    let ms = *ms.borrow();
    match ms / 1000 {
        0 => format!("{ms} ms"),
        seconds @ 1..60 => format!("{seconds}.{} s", ms % 1000 / 100),
        seconds @ 60..3600 => format!("{} m {:02} s", seconds / 60, seconds % 60),
        seconds => format!("{} h {:02} m", seconds / 3600, seconds % 3600 / 60),
    }
}

/// `20,000`
pub fn number(count: impl Borrow<u32>) -> String {
    match *count.borrow() {
        small @ 0..1000 => small.to_string(),
        large => format!("{},{:03}", number(large / 1000), large % 1000),
    }
}

/// `1 test`, `2 tests`
pub fn count(count: impl Borrow<u32>, noun: &str) -> String {
    let count = *count.borrow();
    format!("{} {noun}{}", number(count), if count == 1 { "" } else { "s" })
}

/// A commit's hash is cut short. Any other revision stays whole.
pub fn revision(revision: &str) -> &str {
    let is_hash = revision.len() >= 40 && revision.bytes().all(|byte| byte.is_ascii_hexdigit());
    if is_hash { &revision[..10] } else { revision }
}

/// `GPU-1f2e3d4c…9a0b`: ids may differ at either end.
pub fn gpu(id: impl ToString) -> String {
    let id = id.to_string();
    match id.is_ascii() && id.len() > 24 {
        true => format!("{}…{}", &id[..12], &id[id.len() - 4..]),
        false => id,
    }
}
