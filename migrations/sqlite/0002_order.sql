-- The order among a run's jobs. Most jobs have none, and leave these columns as they are.

ALTER TABLE job ADD COLUMN closed_gates INTEGER NOT NULL DEFAULT 0;
ALTER TABLE job ADD COLUMN ties TEXT; -- JSON
ALTER TABLE job ADD COLUMN fate TEXT; -- JSON: its verdict, if it is not to run
-- In a group, gpus and memory_mib are the most that any member needs.
ALTER TABLE job ADD COLUMN group_id INTEGER;
ALTER TABLE job ADD COLUMN home_id INTEGER; -- the worker that has its group

DROP INDEX job_waiting;
CREATE INDEX job_waiting
    ON job (run_id, variant_id, host_only, position, gpus, memory_mib, worker_id, closed_gates, home_id)
    WHERE worker_id IS NULL AND closed_gates = 0;
CREATE INDEX job_by_group ON job (run_id, group_id, home_id) WHERE group_id IS NOT NULL;
CREATE INDEX job_by_home ON job (home_id) WHERE home_id IS NOT NULL;

-- The rows of these three tables go when their run ends.
CREATE TABLE gate (
    run_id  INTEGER NOT NULL,
    id      INTEGER NOT NULL,
    pending INTEGER NOT NULL, -- unfinished jobs before it
    PRIMARY KEY (run_id, id)
) STRICT, WITHOUT ROWID;

CREATE TABLE waiter (
    run_id   INTEGER NOT NULL,
    gate_id  INTEGER NOT NULL,
    position INTEGER NOT NULL,
    PRIMARY KEY (run_id, gate_id, position)
) STRICT, WITHOUT ROWID;

-- A copy of each job that leaves something for its group, to run again if the group must move.
CREATE TABLE provider (
    run_id     INTEGER NOT NULL,
    group_id   INTEGER NOT NULL,
    position   INTEGER NOT NULL,
    variant_id INTEGER NOT NULL,
    host_only  INT NOT NULL,
    gpus       INTEGER NOT NULL,
    memory_mib INTEGER NOT NULL,
    tests      TEXT NOT NULL, -- JSON
    process    TEXT NOT NULL, -- JSON
    ties       TEXT NOT NULL, -- JSON
    fence      INTEGER, -- of the hand-out that finished it; null until one has
    PRIMARY KEY (run_id, group_id, position)
) STRICT, WITHOUT ROWID;
