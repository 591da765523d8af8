//! A run's failures, with the ends of their logs, grouped by cause.

use gpulane_model::{Cause, Causes, Run, Selection, Verdict};

use crate::sql::sql;
use crate::trends::NOTABLE;
use crate::{Store, StoreError, digest};

/// Each may have a megabyte of log.
const EXAMINED: usize = 2000;
const AT_ONCE: usize = 100;

impl Store {
    pub async fn causes(&self, run: &Run) -> Result<Causes, StoreError> {
        let mut tx = self.read().await?;
        let archs = digest::archs(&mut tx, run.id).await?;
        let select = sql!("SELECT sequence FROM verdict WHERE run_id = ?", run.id)
            .then(sql!(NOTABLE))
            .then(sql!("AND verdict <> 'flaky' ORDER BY verdict DESC LIMIT ?", EXAMINED));
        let rows = tx.all(select).await?;
        let sequences =
            rows.iter().map(|row| row.get("sequence")).collect::<Result<Vec<u32>, _>>()?;

        let mut failures = Vec::new();
        for chunk in sequences.chunks(AT_ONCE) {
            // The attempt that tells most is the last that failed, else the last.
            let select = sql!(
                "SELECT v.sequence, (SELECT name FROM test WHERE id = v.test_id) AS name,
                    v.variant_id, v.verdict, v.reason, COALESCE(a.notes, '[]') AS notes,
                    (SELECT compressed FROM log l WHERE l.run_id = v.run_id AND l.test_id = v.test_id
                     AND l.variant_id = v.variant_id AND l.late = FALSE AND l.fence = a.fence) AS log
                 FROM verdict v"
            )
            .then(tx.attempts_of_verdict())
            .then(sql!("WHERE v.run_id = ? AND v.sequence IN", run.id).list(chunk.iter().copied()))
            .then(sql!(
                "ORDER BY v.sequence, a.outcome IN ('failed', 'crashed', 'timed_out') DESC,
                    a.fence DESC"
            ));
            let mut last = None;
            for row in tx.all(select).await? {
                let sequence: u32 = row.get("sequence")?;
                if last.replace(sequence) == Some(sequence) {
                    continue;
                }
                let (verdict, notes): (Verdict, Vec<String>) =
                    (row.get("verdict")?, row.json("notes")?);
                let ending = match verdict {
                    Verdict::UnexpectedPass => Some("passed, but is expected to fail".to_owned()),
                    _ => row.get::<Option<String>>("reason")?.or(notes.into_iter().next()),
                };
                let arch = archs[&row.get::<i64>("variant_id")?];
                let test = Selection { test: row.get("name")?, arch };
                let log = row.decompress("log")?.unwrap_or_default();
                failures.push(Cause::of(
                    test,
                    verdict,
                    ending.unwrap_or(verdict.to_string()),
                    &log,
                ));
            }
        }
        let all = run.counts().count(|verdict| verdict.is_failure() || verdict == Verdict::Errored);
        let unexamined = all.saturating_sub(failures.len() as u32);
        Ok(Causes { groups: Cause::group(failures), unexamined })
    }
}
