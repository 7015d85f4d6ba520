"""The sources of a backfill's events: files, a DataFrame, or the history in Postgres."""
