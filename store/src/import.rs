//! Storing another runner's results as a finished run, whole or not at all.

use gpulane_model::protocol::{CaseReport, JobReport};
use gpulane_model::{AttemptId, Import, ImportLabels, RunContext, RunId, RunStatus, TokenId};

use crate::books::{AttemptKey, Books, finish_if_complete};
use crate::database::Tx;
use crate::sql::{CHUNK, compress, json, sql, values};
use crate::submit::earlier_run;
use crate::{Store, StoreError, history};

/// Reports seldom say where a test ran.
const HOST: &str = "(imported)";

/// An idempotency key, and what tells a repeat from another import under the same key.
pub struct Repeatable {
    pub key: String,
    pub request: Vec<u8>,
}

impl Store {
    /// It leaves `test_stats` alone: another runner's times would mislead the scheduler.
    pub async fn import(
        &self,
        import: Import,
        by: Option<TokenId>,
        repeatable: Option<Repeatable>,
    ) -> Result<RunId, StoreError> {
        let Import { labels, results, .. } = import;
        let mut tx = self.write().await?;
        let (key, request) = repeatable.map(|it| (it.key, it.request)).unzip();
        let Some(run) = insert_run(&mut tx, &labels, by, key.clone()).await? else {
            return earlier_run(&mut tx, by, key, request).await;
        };
        let input = values![run, json(&RunContext::default()), request.as_deref().map(compress)];
        tx.insert("INSERT INTO run_input (run_id, context, request) VALUES", vec![input], "")
            .await?;
        let variant_id = history::variant_id(&mut tx, labels.arch, &labels.variant).await?;
        let names = results.tests.iter().map(|test| test.name.clone()).collect();
        let test_ids = history::test_ids(&mut tx, &labels.suite, names).await?;
        tx.run(sql!(
            "INSERT INTO run_summary (run_id, variant_id, position, total, predicted_remaining_ms)
             VALUES (?, ?, 0, ?, 0)",
            run,
            variant_id,
            results.tests.len(),
        ))
        .await?;

        let mut books = Books::open(&mut tx, vec![run]).await?;
        if results.tests.is_empty() {
            let ending = (RunStatus::Incomplete, "the report holds no test".to_owned());
            finish_if_complete(&mut tx, run, Some(ending), books.now_ms).await?;
        }
        let has_failure = results.tests.iter().any(|test| test.verdict.is_failure());
        if let Some(doubt) = results.doubt.filter(|_| !has_failure) {
            books.end_as(run, RunStatus::Incomplete, &doubt);
        }
        for (test, count) in results.tests.into_iter().zip(1_usize..) {
            let test_id = test_ids[&test.name];
            for (case, fence) in test.attempts.into_iter().zip(1..) {
                let attempt = AttemptId { run, job: 0, fence };
                let report = JobReport {
                    attempt,
                    devices: vec![],
                    driver: None,
                    cases: vec![],
                    unconfirmed: None,
                };
                let case = CaseReport { started_at_ms: books.now_ms, ..case };
                let key = AttemptKey { id: attempt, test_id, variant_id, late: false, step: 1 };
                books.add_attempt(key, &report, &case, HOST);
                books.count_attempt(run, variant_id, case.duration_ms);
            }
            books.add_verdict(run, variant_id, test_id, test.verdict, None);
            if count % CHUNK == 0 {
                books.flush(&mut tx).await?;
            }
        }
        books.close(&mut tx).await?;
        tx.commit().await?;
        Ok(run)
    }
}

/// `None` if this token has used the idempotency key.
async fn insert_run(
    tx: &mut Tx,
    labels: &ImportLabels,
    by: Option<TokenId>,
    key: Option<String>,
) -> Result<Option<RunId>, StoreError> {
    let insert = sql!(
        "INSERT INTO run (status, suite, variant, revision, branch, token_id, idempotency_key,
            created_at_ms, imported, simulated, partial, priority, retries, wait_ms, labels, origin,
            verdicts)
         VALUES (?, ?, ?, ?, ?, ?, ?, ?, TRUE, FALSE, FALSE, 0, 0, 0, '[]', 'null', 0)
         ON CONFLICT DO NOTHING RETURNING id",
        RunStatus::Running,
        labels.suite.clone(),
        labels.variant.clone(),
        labels.revision.clone(),
        labels.branch.clone(),
        by,
        key,
        tx.now_ms().await?,
    );
    tx.optional(insert).await?.map(|row| row.get("id")).transpose()
}
