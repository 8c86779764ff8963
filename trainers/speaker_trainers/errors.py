"""Errors that several packages raise, and shortening a message. Imports nothing, so every command can use it."""


class UserPartError(Exception):
    """A mistake in a user's own file. The message names that file and, where there is one, its line."""


class Diverged(Exception):
    """The loss or the outputs are no longer finite."""


class NotExportable(Exception):
    """A model cannot be written as an ONNX file. The message names the part that is in the way."""


def first_line(message: BaseException | str) -> str:
    """Of a library's error, which often goes on for many lines of advice."""
    return str(message).strip().partition("\n")[0]


def last_line(message: BaseException | str) -> str:
    """Of an error from another process, which has a traceback before its cause. Without a closing full stop."""
    return str(message).strip().rpartition("\n")[2].rstrip(".")
