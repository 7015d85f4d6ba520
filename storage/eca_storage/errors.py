"""What storage can refuse, and why."""


class StorageError(Exception):
    """A database or file cannot be used as asked. The message names the cause."""


class FileError(StorageError):
    """An event file cannot be read, or could be read in more than one way."""
