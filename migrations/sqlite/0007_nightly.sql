CREATE TABLE schedule (
    name       TEXT PRIMARY KEY,
    definition TEXT NOT NULL, -- JSON
    paused     INT NOT NULL,
    configured INT NOT NULL,
    token_id   INTEGER REFERENCES token,
    next_at_ms INTEGER
) STRICT;

CREATE TABLE firing (
    id       INTEGER PRIMARY KEY AUTOINCREMENT,
    schedule TEXT NOT NULL,
    occasion TEXT NOT NULL, -- what it is for, so that it happens once however many servers run
    state    TEXT NOT NULL,
    run_id   INTEGER,
    document TEXT NOT NULL, -- JSON
    UNIQUE (schedule, occasion)
) STRICT;
CREATE INDEX firing_by_schedule ON firing (schedule, id);
CREATE INDEX firing_by_state ON firing (state, id);
CREATE INDEX firing_by_run ON firing (run_id);

CREATE TABLE build (
    id             INTEGER PRIMARY KEY AUTOINCREMENT,
    state          TEXT NOT NULL,
    reason         TEXT,
    priority       INTEGER NOT NULL,
    build_order    TEXT NOT NULL, -- JSON
    share_key      TEXT, -- a hash of the order, if others may use its outcome
    token_id       INTEGER,
    host           TEXT,
    fence          INTEGER NOT NULL DEFAULT 0,
    created_at_ms  INTEGER NOT NULL,
    seen_at_ms     INTEGER NOT NULL DEFAULT 0,
    finished_at_ms INTEGER,
    log            BLOB, -- compressed
    outcome        BLOB -- compressed JSON
) STRICT;
CREATE INDEX build_by_state ON build (state, id);
CREATE INDEX build_by_key ON build (share_key);
CREATE INDEX build_by_sight ON build (seen_at_ms);

CREATE TABLE bisection (
    id       INTEGER PRIMARY KEY AUTOINCREMENT,
    schedule TEXT NOT NULL,
    state    TEXT NOT NULL,
    step     INTEGER NOT NULL,
    document TEXT NOT NULL -- JSON
) STRICT;
CREATE INDEX bisection_by_schedule ON bisection (schedule, id);
CREATE INDEX bisection_by_state ON bisection (state, id);

-- The outbox. A receiver is named here, and its address and secrets stay in the configuration.
CREATE TABLE delivery (
    id            INTEGER PRIMARY KEY AUTOINCREMENT,
    receiver      TEXT NOT NULL,
    summary       TEXT NOT NULL,
    state         TEXT NOT NULL,
    attempts      INTEGER NOT NULL DEFAULT 0,
    error         TEXT,
    created_at_ms INTEGER NOT NULL,
    at_ms         INTEGER NOT NULL,
    payload       TEXT NOT NULL -- JSON
) STRICT;
CREATE INDEX delivery_by_state ON delivery (state, receiver, id);

-- The quarantines that have been reported.
CREATE TABLE reported_quarantine (
    host      TEXT NOT NULL,
    device_id TEXT NOT NULL,
    PRIMARY KEY (host, device_id)
) STRICT;
