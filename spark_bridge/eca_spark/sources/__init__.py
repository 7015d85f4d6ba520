"""Where a replay's events come from: files, a DataFrame, or the history in Postgres."""
