-- Times are milliseconds since 1970. Columns marked JSON are read and written whole. INT is a boolean.

-- Names are stored once.
CREATE TABLE test (
    id    INTEGER PRIMARY KEY,
    suite TEXT NOT NULL,
    name  TEXT NOT NULL,
    UNIQUE (name, suite)
) STRICT;

CREATE TABLE variant (
    id    INTEGER PRIMARY KEY,
    arch  TEXT NOT NULL,
    label TEXT NOT NULL,
    UNIQUE (arch, label)
) STRICT;

CREATE TABLE token (
    id            INTEGER PRIMARY KEY AUTOINCREMENT,
    name          TEXT NOT NULL,
    role          TEXT NOT NULL,
    secret_hash   TEXT NOT NULL UNIQUE,
    created_at_ms INTEGER NOT NULL,
    revoked_at_ms INTEGER
) STRICT;

CREATE TABLE run (
    id              INTEGER PRIMARY KEY AUTOINCREMENT,
    status          TEXT NOT NULL,
    reason          TEXT,
    suite           TEXT NOT NULL,
    variant         TEXT NOT NULL,
    revision        TEXT,
    branch          TEXT,
    simulated       INT, -- null until the first worker decides it
    partial         INT NOT NULL,
    priority        INTEGER NOT NULL,
    retries         INTEGER NOT NULL,
    wait_ms         INTEGER NOT NULL,
    share           TEXT NOT NULL DEFAULT '1',
    lean_contexts   INT NOT NULL DEFAULT FALSE,
    labels          TEXT NOT NULL, -- JSON
    origin          TEXT NOT NULL, -- JSON
    token_id        INTEGER REFERENCES token,
    owner           TEXT, -- the process that a run without a server belongs to
    idempotency_key TEXT,
    verdicts        INTEGER NOT NULL, -- the last sequence number given out
    created_at_ms   INTEGER NOT NULL,
    started_at_ms   INTEGER,
    finished_at_ms  INTEGER
) STRICT;
CREATE INDEX run_unfinished ON run (id) WHERE finished_at_ms IS NULL;
CREATE INDEX run_by_suite ON run (suite, id);
CREATE UNIQUE INDEX run_by_key ON run (token_id, idempotency_key) WHERE idempotency_key IS NOT NULL;

-- The large parts of a run, apart from the row that every sync updates.
CREATE TABLE run_input (
    run_id  INTEGER PRIMARY KEY REFERENCES run,
    context TEXT NOT NULL, -- JSON
    request BLOB -- compressed JSON, for reruns on a server
) STRICT;

CREATE TABLE run_summary (
    run_id                 INTEGER NOT NULL REFERENCES run,
    variant_id             INTEGER NOT NULL REFERENCES variant,
    position               INTEGER NOT NULL,
    total                  INTEGER NOT NULL,
    host_only_tests        INTEGER NOT NULL DEFAULT 0,
    passed                 INTEGER NOT NULL DEFAULT 0,
    flaky                  INTEGER NOT NULL DEFAULT 0,
    expected_failure       INTEGER NOT NULL DEFAULT 0,
    skipped                INTEGER NOT NULL DEFAULT 0,
    failed                 INTEGER NOT NULL DEFAULT 0,
    unexpected_pass        INTEGER NOT NULL DEFAULT 0,
    errored                INTEGER NOT NULL DEFAULT 0,
    cancelled              INTEGER NOT NULL DEFAULT 0,
    attempts               INTEGER NOT NULL DEFAULT 0,
    duration_ms            INTEGER NOT NULL DEFAULT 0,
    predicted_remaining_ms INTEGER NOT NULL,
    share_last_start_ms    INTEGER NOT NULL DEFAULT 0,
    share_now_ms           INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (run_id, variant_id)
) STRICT, WITHOUT ROWID;

-- Live work only: a job is deleted when its last test has a verdict. The tables from here to
-- test_stats take a row for each test, so they do without foreign keys.
CREATE TABLE job (
    run_id        INTEGER NOT NULL,
    position      INTEGER NOT NULL,
    variant_id    INTEGER NOT NULL,
    host_only     INT NOT NULL,
    gpus          INTEGER NOT NULL,
    memory_mib    INTEGER NOT NULL,
    predicted_ms  INTEGER, -- null without history
    worker_id     INTEGER,
    sync_sequence INTEGER, -- the worker's request that it answered
    fence         INTEGER NOT NULL DEFAULT 0,
    recalls       INTEGER NOT NULL DEFAULT 0,
    tests         TEXT NOT NULL, -- JSON
    process       TEXT NOT NULL, -- JSON
    PRIMARY KEY (run_id, position)
) STRICT, WITHOUT ROWID;
CREATE INDEX job_waiting ON job (run_id, variant_id, host_only, position, gpus, memory_mib, worker_id)
    WHERE worker_id IS NULL;
CREATE INDEX job_held ON job (worker_id, sync_sequence) WHERE worker_id IS NOT NULL;

-- The recent output of jobs that are running. It goes when the job does.
CREATE TABLE live_output (
    run_id      INTEGER NOT NULL,
    position    INTEGER NOT NULL,
    fence       INTEGER NOT NULL,
    byte_offset INTEGER NOT NULL,
    bytes       BLOB NOT NULL,
    PRIMARY KEY (run_id, position, fence, byte_offset)
) STRICT;

-- Each distinct need of an unfinished run on a server.
CREATE TABLE need (
    run_id         INTEGER NOT NULL,
    variant_id     INTEGER NOT NULL,
    gpus           INTEGER NOT NULL,
    memory_mib     INTEGER NOT NULL,
    stuck_since_ms INTEGER,
    PRIMARY KEY (run_id, variant_id, gpus, memory_mib)
) STRICT, WITHOUT ROWID;

-- Hand-outs that were taken back. The holder may still send one result, as evidence.
CREATE TABLE withdrawn (
    run_id     INTEGER NOT NULL,
    position   INTEGER NOT NULL,
    fence      INTEGER NOT NULL,
    variant_id INTEGER NOT NULL,
    token_id   INTEGER,
    host       TEXT NOT NULL,
    tests      TEXT NOT NULL, -- JSON
    at_ms      INTEGER NOT NULL,
    PRIMARY KEY (run_id, position, fence)
) STRICT, WITHOUT ROWID;
CREATE INDEX withdrawn_by_age ON withdrawn (at_ms);

CREATE TABLE attempt (
    run_id        INTEGER NOT NULL,
    test_id       INTEGER NOT NULL,
    variant_id    INTEGER NOT NULL,
    late          INT NOT NULL,
    fence         INTEGER NOT NULL,
    step          INTEGER NOT NULL, -- 0 in company, and 1 for the attempt that counts
    company       TEXT, -- JSON
    outcome       TEXT NOT NULL,
    exit_code     INTEGER,
    signal        INTEGER,
    host          TEXT NOT NULL,
    devices       TEXT NOT NULL, -- JSON
    driver        TEXT,
    started_at_ms INTEGER NOT NULL,
    duration_ms   INTEGER NOT NULL,
    output_bytes  INTEGER NOT NULL,
    notes         TEXT NOT NULL, -- JSON
    attachments   TEXT NOT NULL, -- JSON
    PRIMARY KEY (run_id, test_id, variant_id, late, fence, step)
) STRICT, WITHOUT ROWID;

-- An attempt that printed nothing has no row.
CREATE TABLE log (
    run_id     INTEGER NOT NULL,
    test_id    INTEGER NOT NULL,
    variant_id INTEGER NOT NULL,
    late       INT NOT NULL,
    fence      INTEGER NOT NULL,
    step       INTEGER NOT NULL,
    compressed BLOB NOT NULL,
    PRIMARY KEY (run_id, test_id, variant_id, late, fence, step)
) STRICT;

CREATE TABLE verdict (
    run_id     INTEGER NOT NULL,
    sequence   INTEGER NOT NULL,
    test_id    INTEGER NOT NULL,
    variant_id INTEGER NOT NULL,
    verdict    TEXT NOT NULL,
    reason     TEXT,
    PRIMARY KEY (run_id, sequence)
) STRICT, WITHOUT ROWID;
CREATE UNIQUE INDEX verdict_once ON verdict (run_id, test_id, variant_id);

-- The latest answer of each test, which decides the next run's order.
CREATE TABLE test_stats (
    test_id     INTEGER NOT NULL,
    variant_id  INTEGER NOT NULL,
    simulated   INT NOT NULL,
    failed      INT NOT NULL,
    alone_runs  INTEGER NOT NULL, -- for how many more runs it is not to share a GPU
    duration_ms INTEGER NOT NULL,
    PRIMARY KEY (test_id, variant_id, simulated)
) STRICT, WITHOUT ROWID;

-- One row for each lease.
CREATE TABLE worker (
    id              INTEGER PRIMARY KEY AUTOINCREMENT,
    token_id        INTEGER REFERENCES token,
    owner           TEXT,
    host            TEXT NOT NULL,
    version         TEXT NOT NULL,
    simulated       INT NOT NULL,
    labels          TEXT NOT NULL, -- JSON
    running         TEXT NOT NULL, -- JSON
    blocked         TEXT NOT NULL, -- JSON
    conditions      TEXT NOT NULL DEFAULT '[]', -- JSON
    sync_sequence   INTEGER NOT NULL,
    connected_at_ms INTEGER NOT NULL,
    seen_at_ms      INTEGER NOT NULL
) STRICT;

CREATE TABLE gpu (
    worker_id  INTEGER NOT NULL REFERENCES worker ON DELETE CASCADE,
    position   INTEGER NOT NULL,
    device_id  TEXT NOT NULL,
    arch       TEXT, -- null if it cannot take tests
    memory_mib INTEGER NOT NULL,
    is_resumed INT NOT NULL DEFAULT FALSE, -- until the worker has heard
    device     TEXT NOT NULL, -- JSON
    PRIMARY KEY (worker_id, position)
) STRICT, WITHOUT ROWID;

-- By host and not by worker, so that it outlasts a reconnection.
CREATE TABLE drain (
    host      TEXT NOT NULL,
    device_id TEXT NOT NULL,
    reason    TEXT NOT NULL,
    PRIMARY KEY (host, device_id)
) STRICT, WITHOUT ROWID;

-- One row. Servers have been watching the leases from since_ms to latest_ms without a gap.
CREATE TABLE fleet (
    has_had_real_gpu   INT NOT NULL,
    watched_since_ms   INTEGER NOT NULL,
    watched_latest_ms  INTEGER NOT NULL
) STRICT;
INSERT INTO fleet VALUES (FALSE, 0, 0);
