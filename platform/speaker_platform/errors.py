"""The one exception that commands show without a traceback."""


class PlatformError(Exception):
    """Something the user can put right. The message names the file, the place and the cause."""


class Unresumable(PlatformError):
    """An error after which resuming the search would end the same way, so it is not suggested."""


class Refused(Unresumable):
    """A command was turned down, and the search stays as it was before it."""
