-- Its rows in the job table, so that showing the queue does not have to count them.
ALTER TABLE need ADD COLUMN jobs BIGINT NOT NULL DEFAULT 0;
UPDATE need SET jobs = (SELECT count(*) FROM job WHERE job.run_id = need.run_id
    AND job.variant_id = need.variant_id AND job.gpus = need.gpus AND job.memory_mib = need.memory_mib);
