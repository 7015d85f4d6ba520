"""Replaying rules over the past on Spark, and acting on what they find there."""

from eca.backfilling.api import backfill

__all__ = ["backfill"]
