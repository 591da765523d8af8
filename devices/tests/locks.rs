//! The lock protocol between independent users of one folder.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, Instant, SystemTime};

use gpulane_devices::locks::{Lane, LockFolder, Share, Turn, Waiter, Want};
use gpulane_model::DeviceId;
use tempfile::TempDir;

struct Host(TempDir);

impl Host {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// As another process would open it.
    fn folder(&self) -> LockFolder {
        LockFolder::open(&self.0.path().join("locks")).unwrap()
    }

    fn waiter(&self, gpus: &[&str], count: usize, share: Share) -> Waiter {
        let accepted = gpus.iter().map(|id| (DeviceId::new(*id), 10_240)).collect();
        Waiter::new(&self.folder(), Want { accepted, count, share })
    }

    fn whole(&self, gpus: &[&str]) -> Waiter {
        self.waiter(gpus, 1, Share::Whole)
    }

    fn slot(&self, width: u32, memory_mib: u32) -> Option<Vec<Lane>> {
        take(&mut self.waiter(&["a"], 1, Share::Slot { width, memory_mib }))
    }
}

fn take(waiter: &mut Waiter) -> Option<Vec<Lane>> {
    match waiter.try_take(|_| false).unwrap() {
        Turn::Granted(lanes) => Some(lanes),
        _ => None,
    }
}

fn release(lanes: Option<Vec<Lane>>) {
    lanes.expect("the lanes were granted").into_iter().for_each(Lane::release);
}

#[test]
fn a_held_gpu_is_passed_over_for_its_sibling() {
    let host = Host::new();
    let first = take(&mut host.whole(&["b", "a"])).unwrap();
    let second = take(&mut host.whole(&["b", "a"])).unwrap();
    assert_eq!([first[0].gpu().as_str(), second[0].gpu().as_str()], ["a", "b"]);
    assert!(take(&mut host.whole(&["a", "b"])).is_none());
    assert!(host.folder().is_held(first[0].gpu()).unwrap());
    release(Some(first));
    assert!(!host.folder().is_held(&DeviceId::new("a")).unwrap());
}

#[test]
fn the_oldest_waiter_goes_first_and_holds_up_only_the_gpus_it_accepts() {
    let host = Host::new();
    let held = take(&mut host.whole(&["a"]));
    let (mut older, mut younger) = (host.whole(&["a"]), host.whole(&["a"]));
    assert!(take(&mut older).is_none() && take(&mut younger).is_none());
    assert!(take(&mut host.whole(&["b"])).is_some());
    release(held);
    assert!(take(&mut younger).is_none() && take(&mut host.whole(&["a"])).is_none());
    release(take(&mut older));
    release(take(&mut younger));
}

#[test]
fn a_waiter_for_several_gpus_is_not_starved_by_later_single_ones() {
    let host = Host::new();
    let held = take(&mut host.whole(&["b"]));
    let mut both = host.waiter(&["a", "b"], 2, Share::Whole);
    assert!(take(&mut both).is_none());
    assert!(!host.folder().is_held(&DeviceId::new("a")).unwrap(), "it holds nothing while waiting");
    assert!(take(&mut host.whole(&["a", "b"])).is_none());
    release(held);
    assert_eq!(take(&mut both).unwrap().len(), 2);
}

#[test]
fn dead_and_stopped_waiters_are_passed_over() {
    let host = Host::new();
    let tickets = host.folder().path().join("tickets");
    let dead = tickets.join("00000000000000000001-1.1");
    fs::write(&dead, "a\n").unwrap();
    let held = take(&mut host.whole(&["a"]));
    assert!(held.is_some() && !dead.exists());

    let mut stopped = host.whole(&["a"]);
    assert!(take(&mut stopped).is_none());
    let ticket = fs::read_dir(&tickets).unwrap().next().unwrap().unwrap().path();
    File::open(ticket).unwrap().set_modified(SystemTime::now() - Duration::from_secs(60)).unwrap();
    release(held);
    assert!(take(&mut host.whole(&["a"])).is_some());
}

#[test]
fn slots_honour_the_narrowest_width_and_exclude_a_whole_gpu_lock() {
    let host = Host::new();
    let (wide, narrow) = (host.slot(8, 0), host.slot(2, 0));
    assert!(host.slot(8, 0).is_none() && take(&mut host.whole(&["a"])).is_none());
    release(narrow);
    let more = [host.slot(8, 0), host.slot(8, 0)];
    assert!(host.slot(3, 0).is_none());
    more.into_iter().chain([wide]).for_each(release);
    let whole = take(&mut host.whole(&["a"]));
    assert!(whole.is_some() && host.slot(8, 0).is_none());
}

#[test]
fn slots_are_admitted_on_declared_memory() {
    let host = Host::new();
    let first = host.slot(4, 7168);
    assert!(host.slot(4, 7168).is_none());
    release(host.slot(4, 3072));
    release(first);
    release(host.slot(4, 7168));
}

#[test]
fn overlapping_slots_yield_to_a_plain_flock() {
    let host = Host::new();
    let mut held = host.slot(2, 0);
    let plain = File::open(host.folder().lock_file(&DeviceId::new("a"))).unwrap();
    let blocked = std::thread::spawn(move || plain.lock().unwrap());
    let deadline = Instant::now() + Duration::from_secs(30);
    while let Some(next) = host.slot(2, 0) {
        release(held.replace(next));
        assert!(Instant::now() < deadline, "the plain waiter starved");
        std::thread::sleep(Duration::from_millis(10));
    }
    release(held);
    blocked.join().unwrap();
}

#[test]
fn a_holder_notices_that_its_file_was_deleted() {
    let host = Host::new();
    let mut waiter = host.whole(&["a"]);
    let lanes = take(&mut waiter).unwrap();
    assert_eq!(lanes[0].deleted_file(), None);
    fs::remove_dir_all(host.folder().path()).unwrap();
    assert!(lanes[0].deleted_file().is_some());
    assert!(take(&mut waiter).is_some(), "the folder is made again");
}

#[test]
fn every_user_can_use_what_the_first_one_made_and_links_are_refused() {
    let host = Host::new();
    let folder = host.folder();
    release(host.slot(2, 0));
    let mode = |name| fs::metadata(folder.path().join(name)).unwrap().permissions().mode() & 0o7777;
    assert_eq!(["", "tickets", "a.lock", "a.slots/0"].map(mode), [0o1777, 0o777, 0o666, 0o666]);

    let link = folder.lock_file(&DeviceId::new("b"));
    std::os::unix::fs::symlink(folder.path().join("a.lock"), &link).unwrap();
    let error = host.whole(&["b"]).try_take(|_| false).unwrap_err();
    assert!(error.to_string().contains("b.lock"), "{error}");
}

#[test]
fn the_lowest_cap_binds_however_wide_the_lanes_are() {
    let (host, gpu) = (Host::new(), DeviceId::new("a"));
    let set = |cap| host.folder().set_share_cap(&gpu, std::num::NonZeroU32::new(cap)).unwrap();
    set(1);
    set(2);
    assert_eq!(host.folder().share_cap(&DeviceId::new("b")), None);
    let held = [host.slot(8, 0), host.slot(8, 0), host.slot(8, 0)];
    assert_eq!(held.each_ref().map(Option::is_some), [true, true, false]);

    // As a second user would leave it.
    fs::write(host.folder().path().join("a.cap-64.other"), "").unwrap();
    assert_eq!(host.folder().share_cap(&gpu), Some(2));
    set(0);
    assert_eq!(host.folder().share_cap(&gpu), None);
    assert!(host.slot(8, 0).is_some());
}

#[test]
fn a_waiter_that_changes_its_share_keeps_its_place() {
    let host = Host::new();
    let _held = host.slot(2, 0).unwrap();
    let mut older = host.whole(&["a"]);
    assert!(take(&mut older).is_none());
    older.set_share(Share::Slot { width: 2, memory_mib: 0 });
    assert!(host.slot(2, 0).is_none());
    assert!(take(&mut older).unwrap()[0].is_shared());
}

#[test]
fn a_preference_orders_only_a_want_of_one_gpu() {
    let taken = |count| {
        let host = Host::new();
        let mut waiter = host.waiter(&["a", "b", "c"], count, Share::Whole);
        waiter.prefer(|gpu| u32::from(gpu.as_str() == "a"));
        take(&mut waiter).unwrap().iter().map(|lane| lane.gpu().to_string()).collect::<String>()
    };
    assert_eq!([taken(1), taken(2)], ["b", "ab"]);
}
