"""Errors that are the user's to mend. The command prints them without a traceback."""

EXAMPLES = 20  # How many faults a result or a message spells out. The rest are counted.


class FlarelessError(ValueError):
    """Says what was found, where, and what to do."""


class UsageError(FlarelessError):
    """An option's value makes no sense, whatever the data."""


class BadInput(FlarelessError):
    """A lasting fault in one file or record. It is set aside with this reason, and the rest go on."""


class StorageError(FlarelessError):
    """Storage failed in a way that may pass, so it is never held against a record."""


class Stopped(FlarelessError):
    """The run ended early, for want of money or because another driver took it over. It can be resumed."""
