-- Its results came from another runner's report.
ALTER TABLE run ADD COLUMN imported INT NOT NULL DEFAULT FALSE;
