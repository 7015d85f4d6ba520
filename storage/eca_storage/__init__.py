"""All access to Postgres: one module for each topic, with its named queries in `sql/`."""
