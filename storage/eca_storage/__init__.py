"""Where events and firings are kept: Postgres, and event files."""
