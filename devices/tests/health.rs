//! Quarantine records, and the conditions of simulated GPUs.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, SystemTime};

use gpulane_devices::health::{Condition, Quarantine, Sensors};
use gpulane_devices::locks::LockFolder;
use gpulane_devices::{Gpu, Inventory, Masks};
use tempfile::TempDir;

fn host() -> (TempDir, LockFolder, Vec<Gpu>) {
    let folder = TempDir::new().unwrap();
    let locks = LockFolder::open(&folder.path().join("locks")).unwrap();
    let inventory = Inventory::discover(Some(&"sm_90:2:10GiB".parse().unwrap()));
    (folder, locks, inventory.visible(&Masks::default()).gpus)
}

#[test]
fn a_quarantine_is_for_everyone_and_a_damaged_one_still_holds() {
    let (_folder, locks, gpus) = host();
    let (gpu, sibling) = (&gpus[0].id, &gpus[1].id);
    let record = Quarantine { reason: "Xid 79".into(), since_ms: 86_400_000, ..Default::default() };
    record.write(&locks, gpu).unwrap();
    let later = LockFolder::open(locks.path()).unwrap();
    assert_eq!(Quarantine::read(&later, gpu).unwrap(), record);
    assert_eq!(record.to_string(), "Xid 79 (since 1970-01-02T00:00:00Z)");
    assert_eq!(Quarantine::read(&later, sibling), None);

    let file = locks.path().join(format!("health/{gpu}.quarantine"));
    let modes = [file.parent().unwrap(), &file].map(|path| path.metadata().unwrap().permissions());
    assert_eq!(modes.map(|permissions| permissions.mode() & 0o7777), [0o777, 0o644]);

    fs::write(&file, "{\"reas").unwrap();
    assert!(Quarantine::read(&locks, gpu).unwrap().reason.contains("cannot be read"));
    (0..2).for_each(|_| Quarantine::clear(&locks, gpu).unwrap());
    assert_eq!(Quarantine::read(&locks, gpu), None);
}

#[test]
fn conditions_show_in_the_sensors_of_that_gpu_alone() {
    let (_folder, locks, gpus) = host();
    let sensors = Sensors::open(&gpus, &locks);
    for (condition, foreign, unowned_mib, is_obstacle) in [
        (Condition::Busy, 1, 0, true),
        (Condition::Shared { mib: 2048 }, 1, 0, false),
        (Condition::Shared { mib: u32::MAX }, 1, 0, true),
        (Condition::Leaking { mib: 900 }, 0, 900, false),
        (Condition::Healthy, 0, 0, false),
    ] {
        condition.set(&gpus[0], &locks, None).unwrap();
        let usage = sensors.usage(&gpus[0]).unwrap();
        let seen = (usage.foreign.len(), usage.unowned_mib, usage.obstacle(0).is_some());
        assert_eq!(seen, (foreign, unowned_mib, is_obstacle), "{condition:?}");
        assert_eq!(sensors.usage(&gpus[1]).unwrap().used_mib, 0);
    }
}

#[test]
fn a_passing_condition_and_an_event_leave_the_lasting_condition() {
    let (_folder, locks, gpus) = host();
    let set = |condition: Condition, length| condition.set(&gpus[0], &locks, length).unwrap();
    set(Condition::Xid(13), None);
    set(Condition::Sick, None);
    let since = SystemTime::now();
    set(Condition::Xid(31), None);
    set(Condition::Busy, Some(Duration::ZERO));
    assert_eq!(Condition::of(&gpus[0], &locks), Condition::Sick);
    set(Condition::Healthy, Some(Duration::from_secs(3600)));
    assert_eq!(Condition::of(&gpus[0], &locks), Condition::Healthy);

    let xids = Sensors::open(&gpus, &locks).xids_since(&gpus[0], since);
    let xids: Vec<String> = xids.iter().map(ToString::to_string).collect();
    assert_eq!(xids, ["Xid 31: the test touched memory that is not its own"]);
}
