"""Guards on attempts and on the clock, and what status needs to show trouble."""

from alembic import op

from eca_migrations import run_scripts

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    run_scripts(op.get_bind(), revision)
