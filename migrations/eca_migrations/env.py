"""Run by Alembic. The version table is eca's own, so an application's migrations are untouched."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], version_table_schema="eca")
with context.begin_transaction():
    context.run_migrations()
