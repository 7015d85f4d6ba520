"""The worker, and the installation and administration of rules on Postgres.

An event passes through `triggers` (capture), `detection_loop` (polling and detection, which stores
matches as firings) and `actions` (claiming firings, and running them). `worker` starts these
threads.
"""
