"""Errors that several packages raise. Imports nothing, so that every command can name them."""


class UserPartError(Exception):
    """A mistake in a user's own file. The message names that file and, where there is one, its line."""


class Diverged(Exception):
    """The loss or the outputs are no longer finite."""
