"""Plan and columns in, matches out. No I/O, no SQL, and no clock of its own."""
