-- One row. The policy is kept here so that every process that opens the store obeys the same one.
CREATE TABLE retention (
    store_id     TEXT NOT NULL,
    logs_ms      INTEGER, -- null for ever
    builds_ms    INTEGER, -- likewise
    begun_at_ms  INTEGER NOT NULL, -- the latest pruning
    pruned_at_ms INTEGER NOT NULL -- the latest that reached its end
) STRICT;
INSERT INTO retention VALUES (lower(hex(randomblob(16))), 2592000000, 604800000, 0, 0);

ALTER TABLE run ADD COLUMN is_pruned INT NOT NULL DEFAULT FALSE;
CREATE INDEX run_unpruned ON run (id) WHERE NOT is_pruned;
CREATE INDEX attempt_with_attachments ON attempt (run_id) WHERE attachments <> '[]';
