ALTER TABLE run ADD COLUMN baseline TEXT NOT NULL DEFAULT 'null'; -- JSON: what was asked for
ALTER TABLE run_summary ADD COLUMN changes TEXT NOT NULL DEFAULT 'null'; -- JSON, once the run ends
CREATE INDEX run_by_line ON run (suite, variant, simulated, branch, id);

-- A pass adds nothing to it.
CREATE INDEX verdict_notable ON verdict (run_id, verdict, test_id, variant_id)
    WHERE verdict IN ('flaky', 'failed', 'unexpected_pass', 'errored');

-- A finished run's verdicts and attempts once more, each in one piece, for comparisons and pages.
CREATE TABLE run_digest (
    run_id   INTEGER PRIMARY KEY REFERENCES run ON DELETE CASCADE,
    timeline BLOB NOT NULL, -- compressed JSON
    sheet    BLOB NOT NULL -- compressed JSON
) STRICT;

CREATE TABLE gpu_use (
    run_id    INTEGER NOT NULL REFERENCES run ON DELETE CASCADE,
    hour      INTEGER NOT NULL, -- since 1970
    host      TEXT NOT NULL,
    device_id TEXT NOT NULL,
    busy_ms   INTEGER NOT NULL
) STRICT;
CREATE INDEX gpu_use_by_run ON gpu_use (run_id);
CREATE INDEX gpu_use_by_hour ON gpu_use (hour);

CREATE TABLE known_failure (
    id            INTEGER PRIMARY KEY AUTOINCREMENT,
    suite         TEXT NOT NULL,
    variant       TEXT NOT NULL,
    test          TEXT NOT NULL,
    arch          TEXT NOT NULL, -- empty for all
    reason        TEXT NOT NULL,
    link          TEXT,
    author        TEXT,
    expires_at_ms INTEGER NOT NULL,
    UNIQUE (suite, variant, test, arch)
) STRICT;

-- A browser's sign-in, or a link that can be exchanged for one.
CREATE TABLE session (
    secret_hash   TEXT PRIMARY KEY,
    token_id      INTEGER NOT NULL REFERENCES token,
    is_link       INT NOT NULL,
    expires_at_ms INTEGER NOT NULL
) STRICT;
