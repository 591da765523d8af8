-- One row. The policy is kept here so that every process that opens the store obeys the same one.
CREATE TABLE retention (
    store_id     TEXT NOT NULL,
    logs_ms      BIGINT, -- null for ever
    builds_ms    BIGINT, -- likewise
    begun_at_ms  BIGINT NOT NULL, -- the latest pruning
    pruned_at_ms BIGINT NOT NULL -- the latest that reached its end
);
INSERT INTO retention VALUES (md5(CAST(gen_random_uuid() AS TEXT)), 2592000000, 604800000, 0, 0);

ALTER TABLE run ADD COLUMN is_pruned BOOLEAN NOT NULL DEFAULT FALSE;
CREATE INDEX run_unpruned ON run (id) WHERE NOT is_pruned;
CREATE INDEX attempt_with_attachments ON attempt (run_id) WHERE attachments <> '[]';
