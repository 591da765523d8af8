//! What the store does, on both databases. Each story is an `async fn(Rig)`, named in its module's
//! `on_both!`.

/// Makes each story a test on SQLite and another on PostgreSQL.
macro_rules! on_both {
    ($($story:ident),+ $(,)?) => {
        mod sqlite {$(
            #[tokio::test]
            async fn $story() {
                let database = gpulane_test_database::TestDatabase::sqlite();
                super::$story(crate::rig::Rig::open(database).await).await;
            }
        )+}

        mod postgres {$(
            #[tokio::test]
            #[ignore = "needs PostgreSQL"]
            async fn $story() {
                let database = gpulane_test_database::TestDatabase::postgres();
                super::$story(crate::rig::Rig::open(database).await).await;
            }
        )+}
    };
}

mod comparing;
mod concurrency;
mod copying;
mod ending;
mod executing;
mod fleet;
mod leases;
mod opening;
mod order;
mod query_plans;
mod queue;
mod reading;
mod retention;
mod rig;
mod scheduling;
mod slurm;
mod submitting;
mod syncing;
mod tokens;
