-- `eca retry` starts a firing's counts afresh. This keeps the attempts that it took off them.
ALTER TABLE eca.firings ADD COLUMN earlier_attempts integer NOT NULL DEFAULT 0;
