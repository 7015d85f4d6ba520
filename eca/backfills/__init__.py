"""Backfills: replays rules over past events on Spark, and compares or fires their matches."""

from eca.backfills.api import backfill
