"""The Alembic environment and revisions of the schema `eca`."""
