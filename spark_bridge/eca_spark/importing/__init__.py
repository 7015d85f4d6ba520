"""Loads event files into Postgres, where backfills see them and workers do not."""

from eca_spark.importing.loading import Outcome, import_files

__all__ = ["Outcome", "import_files"]
