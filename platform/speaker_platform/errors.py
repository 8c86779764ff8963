"""The one exception that commands show without a traceback."""


class PlatformError(Exception):
    """Something the user can put right. The message names the file, the place and the cause."""


class Unresumable(PlatformError):
    """Running the same search again would end the same way."""


class Refused(Unresumable):
    """The search stays as it was before this command."""
