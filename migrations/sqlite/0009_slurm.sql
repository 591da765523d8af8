-- Its row is the lock under which a pool's limit is counted.
CREATE TABLE slurm_pool (
    name        TEXT PRIMARY KEY,
    failures    INTEGER NOT NULL DEFAULT 0, -- since a worker last connected
    retry_at_ms INTEGER NOT NULL DEFAULT 0,
    trouble     TEXT
) STRICT, WITHOUT ROWID;

-- From just before a job is submitted until Slurm says that it has ended.
CREATE TABLE slurm_job (
    token_id      INTEGER PRIMARY KEY REFERENCES token,
    pool          TEXT NOT NULL,
    name          TEXT NOT NULL UNIQUE,
    is_submitted  INT NOT NULL DEFAULT FALSE,
    has_connected INT NOT NULL DEFAULT FALSE,
    created_at_ms INTEGER NOT NULL
) STRICT;

-- What is being done to find it a worker.
ALTER TABLE need ADD COLUMN note TEXT;
