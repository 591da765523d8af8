//! A test's log, from the store or, while it runs, as it comes.

use std::time::Duration;

use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use gpulane_model::api::LogQuery;
use gpulane_model::{AttemptId, ResultFilter, RunId};
use gpulane_store::{Store, StoreError};

use crate::Coordinator;

const LOOK_EVERY: Duration = Duration::from_millis(250);

struct Follower {
    store: Store,
    run: RunId,
    query: LogQuery,
    job: u32,
    /// The attempt whose output is being sent, and how far.
    sent: Option<(AttemptId, u64)>,
}

impl Coordinator {
    /// `None` if the run has no such test or attempt.
    pub async fn log(
        &self,
        run: RunId,
        query: LogQuery,
    ) -> Result<Option<BoxStream<'static, Result<Vec<u8>, StoreError>>>, StoreError> {
        let store = self.store().clone();
        let job = match query.attempt {
            None => store.job_of(run, &query.test, query.arch).await?,
            Some(_) => None,
        };
        let Some(job) = job else {
            let log = store.log(run, &query.test, query.arch, query.attempt).await?;
            return Ok(log.map(|log| stream::iter([Ok(log.0)]).boxed()));
        };
        let pieces = stream::try_unfold(
            Some(Follower { store, run, query, job, sent: None }),
            |follower| async {
                let Some(mut follower) = follower else { return Ok(None) };
                let (bytes, has_more) = follower.next().await?;
                Ok(Some((bytes, has_more.then_some(follower))))
            },
        );
        Ok(Some(pieces.try_filter(|bytes| std::future::ready(!bytes.is_empty())).boxed()))
    }
}

impl Follower {
    /// Also says whether more may come.
    async fn next(&mut self) -> Result<(Vec<u8>, bool), StoreError> {
        let Some(live) = self.store.live_log(self.run, self.job, self.sent).await? else {
            return Ok((self.rest().await?, false));
        };
        let mut bytes = Vec::new();
        let mut sent = match self.sent {
            Some((attempt, sent)) if attempt == live.attempt => sent,
            Some((_, 1..)) => {
                bytes.extend(b"\n[gpulane: next attempt]\n");
                0
            }
            _ => 0,
        };
        for (offset, log) in live.pieces {
            if offset > sent {
                bytes.extend(format!("\n[gpulane: {} bytes left out]\n", offset - sent).as_bytes());
            }
            sent = offset.saturating_add(log.0.len() as u64);
            bytes.extend(log.0);
        }
        self.sent = Some((live.attempt, sent));
        if bytes.is_empty() && self.query.follow {
            tokio::time::sleep(LOOK_EVERY).await;
        }
        Ok((bytes, self.query.follow))
    }

    /// What the stored log has beyond what was sent live.
    async fn rest(&self) -> Result<Vec<u8>, StoreError> {
        let LogQuery { test, arch, .. } = &self.query;
        let filter =
            ResultFilter { test: Some(test.clone()), arch: Some(*arch), ..ResultFilter::default() };
        let results = self.store.results(self.run, &filter).await?.items;
        let last = results.first().and_then(|result| result.counted_attempts().next_back());
        let mut log = self.store.log(self.run, test, *arch, None).await?.unwrap_or_default().0;
        if let Some((last, (_, sent @ 1..))) = last.zip(self.sent) {
            let unsent = last.output_bytes.checked_sub(sent).unwrap_or(u64::MAX);
            log.drain(..log.len().saturating_sub(unsent.try_into().unwrap_or(usize::MAX)));
        }
        Ok(log)
    }
}
