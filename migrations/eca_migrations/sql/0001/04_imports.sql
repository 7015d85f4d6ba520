-- The files whose rows are in eca.imported. Those that bring seqs of their own, and were imported
-- together, share one range of seqs.
CREATE TABLE eca.imports (
    digest text,                      -- Of its contents, and the key=value folders above it.
    name text NOT NULL,
    size bigint NOT NULL,             -- In bytes, unpacked.
    rows bigint NOT NULL,
    skipped bigint,                   -- Its first rows, which came with a shorter version of it.
    reading text NOT NULL,            -- The flags that it was read with, as JSON.
    after_seq bigint NOT NULL,
    upto_seq bigint NOT NULL,
    finished boolean NOT NULL DEFAULT false,  -- Until then, backfills leave its events out.
    PRIMARY KEY (digest, skipped)     -- A file may have grown between its survey and its digest.
);
