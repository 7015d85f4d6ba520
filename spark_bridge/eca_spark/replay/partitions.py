"""Divides a group's work into cells, each of which is one task with one engine.

A cell reports the matches of one shard of the keys in one slice of time. It reads the events within
the rules' reach of that slice, so slices overlap in what they read, and never in what they report.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from eca_spark.replay.groups import ShuffleGroup, TimeRange

_TOLERANCE = 0.25  # of a cell's share, by which a shard may be larger and stay whole


@dataclass(frozen=True)
class ReplayPartition:
    group: int
    shard: int
    shards: int
    period: TimeRange


def divide(
    groups: Sequence[ShuffleGroup],
    shards: Sequence[int],
    samples: Sequence[tuple[int, int, int]],
    partitions: int,
) -> list[ReplayPartition]:
    """About `partitions` cells for each group that can be divided, in order of shard and time."""
    times: dict[tuple[int, int], list[int]] = {}
    for number, shard, time in samples:
        times.setdefault((number, shard), []).append(time)
    cells = []
    for number, group in enumerate(groups):
        own = [times.get((number, shard), []) for shard in range(shards[number])]
        share = max(sum(map(len, own)), 1) / partitions
        for shard, sampled in enumerate(own):
            slices = _slices(group, sampled, math.ceil(len(sampled) / share - _TOLERANCE))
            cells += [ReplayPartition(number, shard, shards[number], period) for period in slices]
    return cells


def _slices(group: ShuffleGroup, times: list[int], count: int) -> list[TimeRange]:
    """With equal numbers of events, but none so short that it reads mostly its neighbours'."""
    ordered = np.sort(times)
    shortest = max((group.reach.before + group.reach.after) // 2, 1)
    slices, since = [], group.period.since
    for place in range(1, count):
        cut = int(ordered[len(ordered) * place // count])
        if max(since, int(ordered[0])) + shortest <= cut <= group.period.until:
            slices.append(TimeRange(since, cut - 1))
            since = cut
    return [*slices, TimeRange(since, group.period.until)]
