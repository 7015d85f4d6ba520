"""Divides a group's work into partitions, each of which is one task with one engine.

A partition reports the matches of one shard of the keys in one slice of time. It reads the events
within the rules' reach of that slice, so slices overlap in what they read, never in their matches.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from eca_spark.replay.groups import ShuffleGroup, TimeRange

_TOLERANCE = 0.25  # of a partition's share, by which a shard may be larger and stay whole


@dataclass(frozen=True)
class ReplayPartition:
    group: int  # its index
    shard: int
    shards: int
    period: TimeRange


def divide(
    groups: Sequence[ShuffleGroup],
    shards: Sequence[int],
    samples: Sequence[tuple[int, int, int]],
    wanted: int,
) -> list[ReplayPartition]:
    """About `wanted` partitions for each group that can be divided, by shard and time.

    `shards` has each group's number of shards, and a sample is a group, a shard and a time.
    """
    times: dict[tuple[int, int], list[int]] = {}
    for number, shard, time in samples:
        times.setdefault((number, shard), []).append(time)
    partitions = []
    for number, group in enumerate(groups):
        own = [times.get((number, shard), []) for shard in range(shards[number])]
        share = max(sum(map(len, own)), 1) / wanted
        for shard, sampled in enumerate(own):
            slices = _slices(group, sampled, math.ceil(len(sampled) / share - _TOLERANCE))
            partitions += [
                ReplayPartition(number, shard, shards[number], period) for period in slices
            ]
    return partitions


def _slices(group: ShuffleGroup, times: list[int], count: int) -> list[TimeRange]:
    """Slices with equal numbers of events, but none so short that it mostly reads overlap."""
    ordered = np.sort(times)
    shortest = max((group.reach.before + group.reach.after) // 2, 1)
    slices, since = [], group.period.since
    for place in range(1, count):
        cut = int(ordered[len(ordered) * place // count])
        if max(since, int(ordered[0])) + shortest <= cut <= group.period.until:
            slices.append(TimeRange(since, cut - 1))
            since = cut
    return [*slices, TimeRange(since, group.period.until)]
