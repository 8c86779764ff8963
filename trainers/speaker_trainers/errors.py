"""Errors that commands show without a traceback. Imports nothing, so that every command can name them."""


class UserPartError(Exception):
    """A mistake in a user's own file. The message names that file and, where there is one, its line."""
