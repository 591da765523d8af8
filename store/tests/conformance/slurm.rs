use gpulane_model::TokenId;
use gpulane_store::{Setback, SlurmOrder, Store};

use crate::rig::Rig;

on_both!(
    servers_that_race_keep_to_the_limit,
    setbacks_double_the_pause_up_to_ten_minutes_and_revoke_the_token,
);

async fn reserve(store: Store, name: String) -> Option<TokenId> {
    let order =
        SlurmOrder { pool: "h100", name: &name, secret: &name, most_jobs: 3, most_starting: 9 };
    store.reserve_slurm_job(&order).await.unwrap()
}

async fn servers_that_race_keep_to_the_limit(rig: Rig) {
    let racers: tokio::task::JoinSet<_> =
        (0..12).map(|number| reserve(rig.store.clone(), format!("job-{number}"))).collect();
    assert_eq!(racers.join_all().await.into_iter().flatten().count(), 3);
    assert_eq!(rig.store.slurm_jobs().await.unwrap().len(), 3);
}

async fn setbacks_double_the_pause_up_to_ten_minutes_and_revoke_the_token(rig: Rig) {
    let setback = Setback { reason: "no such partition".into(), first_pause_ms: 200_000 };
    let reserve = |name: &str| reserve(rig.store.clone(), name.into());
    for (name, pause_ms) in [("a", 200_000), ("b", 400_000), ("c", 600_000)] {
        let token = reserve(name).await.unwrap();
        assert!(rig.store.token_for(name).await.unwrap().is_some());
        assert!(rig.store.end_slurm_job(token, Some(&setback)).await.unwrap());
        // A second server that saw the same end does not count it again.
        assert!(!rig.store.end_slurm_job(token, Some(&setback)).await.unwrap());
        assert_eq!(rig.store.token_for(name).await.unwrap(), None);
        rig.advance(pause_ms - 1);
        assert_eq!(reserve("early").await, None);
        rig.advance(1);
    }
    assert_eq!(rig.store.slurm_trouble("h100").await.unwrap(), Some(setback.reason));
    assert!(reserve("trial").await.is_some());
    assert_eq!(reserve("second trial").await, None);
}
