"""Runs a plan over a source, as one Spark job with one shuffle.

groups    rules that can share their events and their engines
census    a first reading, which checks the events and samples their keys and times
cells     a group's shards of keys, cut into slices of time where they are large
parcels   how a cell's events travel to its task, and come into order there
job       the job itself
"""
