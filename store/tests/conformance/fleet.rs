use gpulane_model::protocol::{Hello, SyncRequest};
use gpulane_model::{DeviceState, RunningTest};
use serde_json::json;

use crate::rig::{Rig, hello, names, plan, plan_of, sm_90};

on_both!(
    the_fleet_shows_what_each_gpu_is_doing,
    a_drained_gpu_gets_nothing_even_after_its_worker_reconnects,
    the_architectures_present_are_those_that_the_run_could_use,
);

async fn the_fleet_shows_what_each_gpu_is_doing(rig: Rig) {
    let mut hello = Hello { labels: vec!["x".into()], ..hello("w", &[("sm_90", 1); 5]) };
    hello.devices[3].state = DeviceState::Unavailable;
    hello.devices[3].reason = Some("it fell off the bus".into());
    let (mut worker, connected_at_ms) = (rig.connect(hello).await, rig.now_ms());
    rig.store.set_drain("w", &worker.gpu(2), Some("fan")).await.unwrap();
    let run = rig.submit(plan(&["a"])).await;
    let job = worker.take_one().await;
    rig.advance(7);
    let running = serde_json::from_value(json!([{"attempt": job.attempt, "devices": ["GPU-w-0"]}]));
    let (running, blocked) = (running.unwrap(), vec![worker.gpu(1)]);
    worker.tell(SyncRequest { running, blocked, ..Default::default() }).await;

    let [info] = rig.store.workers().await.unwrap().try_into().unwrap();
    assert_eq!((info.id, &*info.host, &*info.version), (worker.id, "w", "1.2.3"));
    assert_eq!((info.connected_at_ms, info.seen_at_ms), (connected_at_ms, rig.now_ms()));
    assert_eq!(info.labels, ["x"]);
    let states = info.devices.iter();
    let states = states.map(|g| (g.device.state, g.device.reason.as_deref(), g.held_by_others));
    assert_eq!(
        states.collect::<Vec<_>>(),
        [
            (DeviceState::Running, None, false),
            (DeviceState::Running, None, true),
            (DeviceState::Drained, Some("fan"), false),
            (DeviceState::Unavailable, Some("it fell off the bus"), false),
            (DeviceState::Idle, None, false),
        ]
    );
    assert_eq!(info.devices[0].running, [RunningTest { run, test: "a".into() }]);
}

async fn a_drained_gpu_gets_nothing_even_after_its_worker_reconnects(rig: Rig) {
    let gpus = [("sm_90", 10_000), ("sm_90", 40_000)];
    let big = rig.connect(hello("w", &gpus)).await.gpu(1);
    rig.store.set_drain("w", &big, Some("fan")).await.unwrap();
    rig.store.set_drain("w", &big, Some("both fans")).await.unwrap();
    let tests = json!([{"name": "big", "memory_mib": 20_000}, {"name": "pair", "gpus": 2}, "any"]);
    rig.submit(plan_of(tests, json!({}))).await;

    let mut worker = rig.connect(hello("w", &gpus)).await;
    let reply = worker.tell(worker.hungry()).await;
    assert_eq!((names(&reply.assignments), &reply.drained), (vec!["any"], &vec![big.clone()]));
    rig.store.set_drain("w", &big, None).await.unwrap();
    let reply = worker.tell(worker.hungry()).await;
    assert_eq!((names(&reply.assignments), &reply.drained), (vec!["big", "pair"], &vec![]));
}

async fn the_architectures_present_are_those_that_the_run_could_use(rig: Rig) {
    let present = async |simulated| rig.store.archs_present(simulated).await.unwrap();
    let gfx942 = "gfx942".parse().unwrap();
    assert_eq!(present(None).await, []);
    rig.connect(Hello { simulated: true, ..hello("simulated", &[("gfx942", 1)]) }).await;
    assert_eq!((present(None).await, present(Some(false)).await), (vec![gfx942], vec![]));
    rig.connect(hello("real", &[("sm_90", 1), ("sm_90", 1)])).await;
    assert_eq!((present(None).await, present(Some(true)).await), (vec![sm_90()], vec![gfx942]));
}
