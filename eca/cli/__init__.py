"""The `eca` command."""
