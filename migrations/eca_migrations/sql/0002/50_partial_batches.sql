-- A batch with many matches is stored in slices, and the rule's place moves only with the last.
-- Until the place has reached `partial_seq` and `partial_clock`, a restart would queue the firings
-- numbered above `partial_after` again if they were gone. So prune keeps them.
ALTER TABLE eca.progress
    ADD COLUMN partial_after bigint,
    ADD COLUMN partial_seq bigint,
    ADD COLUMN partial_clock timestamptz;
