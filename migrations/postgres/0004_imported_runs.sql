-- Its results came from another runner's report.
ALTER TABLE run ADD COLUMN imported BOOLEAN NOT NULL DEFAULT FALSE;
