"""How every command prints, and how it ends."""

import io
import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, TextIO

from speaker_platform.errors import PlatformError
from speaker_trainers.errors import UserPartError

if TYPE_CHECKING:
    from rich.console import Console


def print_any_text() -> None:
    """From now on, a character that the terminal's encoding lacks is spelled out and is no error."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def plain_console(stream: TextIO | None = None) -> "Console":
    """Text is never read as markup, and lines are only wrapped on a terminal."""
    from rich.console import Console

    console = Console(file=stream, markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 200
    return console


def exit_status(action: Callable[[], int]) -> int:
    try:
        return action()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (PlatformError, OSError, UserPartError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
