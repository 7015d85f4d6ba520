"""Plan and columns in, matches out. No I/O, no SQL, and no clock of its own.

Other packages import the engine from `runtime`. The modules that describe its input and output load
no Numba: `plan`, `functions`, `event_table`, `records`, `limits`, `units` and `errors`.
"""
