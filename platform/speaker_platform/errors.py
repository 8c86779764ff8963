"""The one exception that commands show without a traceback."""


class PlatformError(Exception):
    """Something the user can put right. The message names the file, the place and the cause."""


class Unresumable(PlatformError):
    """Running the same search again would end the same way."""


class Refused(Unresumable):
    """The search stays as it was before this command."""


def last_line(error: BaseException) -> str:
    """The cause of an error from another process, without the traceback that Ray puts before it."""
    return str(error).strip().rpartition("\n")[2].rstrip(".")
