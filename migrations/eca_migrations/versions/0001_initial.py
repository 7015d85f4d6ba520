"""Capture, the history, rules, firings and workers."""

from alembic import op

from eca_migrations import run_scripts

revision = "0001"
down_revision = None


def upgrade() -> None:
    run_scripts(op.get_bind(), revision)
