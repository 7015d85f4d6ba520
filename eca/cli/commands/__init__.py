"""One module for each command or family of commands, with a function `register(app)`.

All are imported for `eca --help`, so they import what is heavy inside the command.
"""
