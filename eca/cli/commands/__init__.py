"""The commands, as Typer functions. `eca.cli.app` lists them.

`eca --help` imports all these modules, so each imports heavy libraries inside its commands.
"""
