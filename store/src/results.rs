//! Reading a run's verdicts, attempts and logs.

use std::collections::HashMap;

use gpulane_model::protocol::Company;
use gpulane_model::{Arch, Attempt, Log, Page, ResultFilter, RunId, TestResult, Verdict};

use crate::database::Tx;
use crate::runs::{page, page_size};
use crate::sql::{Row, Sql, sql};
use crate::{Store, StoreError};

pub(crate) const PRUNED_LOG: &str =
    "[gpulane: this log is no longer kept; see `gpulane retention`]\n";

impl Store {
    pub async fn results(
        &self,
        run: RunId,
        filter: &ResultFilter,
    ) -> Result<Page<TestResult>, StoreError> {
        let mut tx = self.read().await?;
        let suite = suite_of(&mut tx, run).await?;
        let limit = page_size(filter.limit);
        // A sum hides the primary key from the planner, which would read the whole run in its order.
        let sequence = if filter.test.is_some() { "sequence + 0" } else { "sequence" };
        let mut select = sql!(
            "SELECT sequence, test_id, variant_id, name, arch, verdict, reason FROM verdict
             JOIN test ON test.id = test_id JOIN variant ON variant.id = variant_id
             WHERE run_id = ? AND",
            run,
        )
        .then(sql!(sequence))
        .then(sql!("> ?", filter.after.unwrap_or(0)))
        .then_if("AND arch = ?", filter.arch)
        .then_if("AND verdict = ?", filter.verdict)
        .then_if(
            r"AND lower(name) LIKE lower(?) ESCAPE '\'",
            filter.search.as_deref().map(containing),
        );
        if let Some(name) = &filter.test {
            select = select.then(sql!("AND test_id =")).then(test_id(suite, name));
        }
        if let Some(blocking) = filter.blocking {
            let verdicts = Verdict::ALL.iter().copied().filter(|v| v.blocks() == blocking);
            select = select.then(sql!("AND verdict IN").list(verdicts));
        }
        let order = sql!("ORDER BY").then(sql!(sequence)).then(sql!("LIMIT ?", limit + 1));
        let rows = tx.all(select.then(order)).await?;

        let test_ids =
            rows.iter().map(|row| row.get("test_id")).collect::<Result<Vec<i64>, _>>()?;
        let select =
            sql!("SELECT * FROM attempt WHERE run_id = ? AND test_id IN", run).list(test_ids);
        let mut attempts: HashMap<(i64, i64), Vec<Attempt>> = HashMap::new();
        for row in
            tx.all(select.then(sql!("ORDER BY test_id, variant_id, late, fence, step"))).await?
        {
            let earlier =
                attempts.entry((row.get("test_id")?, row.get("variant_id")?)).or_default();
            earlier.push(attempt(&row, earlier.len() as u32 + 1)?);
        }
        let mut results = Vec::with_capacity(rows.len());
        for row in rows {
            let key = (row.get("test_id")?, row.get("variant_id")?);
            results.push(TestResult {
                sequence: row.get("sequence")?,
                test: row.get("name")?,
                arch: row.get("arch")?,
                verdict: row.get("verdict")?,
                reason: row.get("reason")?,
                attempts: attempts.remove(&key).unwrap_or_default(),
            });
        }
        Ok(page(results, limit, |result| result.sequence.into()))
    }

    /// The log of attempt `number`, or by default of the last that counted. `None` if there is no
    /// such attempt.
    pub async fn log(
        &self,
        run: RunId,
        test: &str,
        arch: Arch,
        number: Option<u32>,
    ) -> Result<Option<Log>, StoreError> {
        let mut tx = self.read().await?;
        let suite = suite_of(&mut tx, run).await?;
        let select = sql!(
            "SELECT compressed, output_bytes > 0 AND (SELECT is_pruned FROM run WHERE id = run_id) AS is_gone
             FROM attempt JOIN variant ON variant.id = variant_id
             LEFT JOIN log USING (run_id, test_id, variant_id, late, fence, step)
             WHERE run_id = ? AND arch = ? AND test_id =",
            run,
            arch,
        );
        let choice = match number {
            Some(0) => return Ok(None),
            Some(number) => sql!("ORDER BY late, fence, step LIMIT 1 OFFSET ?", number - 1),
            None => sql!("ORDER BY late, fence DESC, step DESC LIMIT 1"),
        };
        let row = tx.optional(select.then(test_id(suite, test)).then(choice)).await?;
        let Some(row) = row else { return Ok(None) };
        let otherwise = if row.get("is_gone")? { PRUNED_LOG.into() } else { Vec::new() };
        Ok(Some(Log(row.decompress("compressed")?.unwrap_or(otherwise))))
    }
}

async fn suite_of(tx: &mut Tx, run: RunId) -> Result<String, StoreError> {
    let row = tx.optional(sql!("SELECT suite FROM run WHERE id = ?", run)).await?;
    row.ok_or(StoreError::NoSuchRun(run))?.get("suite")
}

fn test_id(suite: String, name: &str) -> Sql {
    sql!("(SELECT id FROM test WHERE suite = ? AND name = ?)", suite, name.to_owned())
}

/// A LIKE pattern in which `text` stays text.
pub(crate) fn containing(text: &str) -> String {
    format!("%{}%", text.replace('\\', r"\\").replace('%', r"\%").replace('_', r"\_"))
}

fn attempt(row: &Row, number: u32) -> Result<Attempt, StoreError> {
    let company: Option<Company> = row.optional_json("company")?;
    Ok(Attempt {
        shared: company.as_ref().is_some_and(|company| company.is_shared),
        neighbours: company.map(|company| company.neighbours).unwrap_or_default(),
        number,
        outcome: row.get("outcome")?,
        code: row.get("code")?,
        exit_code: row.get("exit_code")?,
        signal: row.get("signal")?,
        devices: row.json("devices")?,
        host: row.get("host")?,
        driver: row.get("driver")?,
        started_at_ms: row.get("started_at_ms")?,
        duration_ms: row.get("duration_ms")?,
        notes: row.json("notes")?,
        output_bytes: row.get("output_bytes")?,
        attachments: row.json("attachments")?,
        late: row.get("late")?,
    })
}
