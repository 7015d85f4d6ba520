"""Replaying rules over the past on Spark, and acting on what they find there."""

from eca.backfills.api import backfill

__all__ = ["backfill"]
