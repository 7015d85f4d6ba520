"""Runs a plan over a source, as one Spark job with one shuffle.

groups           rules that can share their shuffled events and their engines
input_stats      a first pass, which checks the events and samples their keys and times
partitions       a group's shards of keys, cut into slices of time where they are large
shuffle_blocks   how a partition's events travel to its task, and are put in order there
job              the job itself
"""
