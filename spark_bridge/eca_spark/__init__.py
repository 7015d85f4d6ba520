"""Import, export and backfill on PySpark."""
