"""Reading and writing a journal: one JSON event per line, appended only by the driver that holds the lock."""

import json
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager

import filelock

from speaker_platform.errors import PlatformError
from speaker_platform.files import write_atomically
from speaker_platform.record import events
from speaker_platform.record.folder import SearchFolder
from speaker_platform.record.state import SearchRecord
from speaker_trainers.errors import first_line

# Losing these in a power cut costs nothing, so they do not wait for the disk.
_EXPENDABLE = (events.Epochs, events.Timed, events.Activity, events.Note)


class JournalReader:
    """Follows a journal that may still be growing. A last line without its newline is not there yet."""

    def __init__(self, folder: SearchFolder) -> None:
        self.path = folder.journal
        self.position = 0
        self._line = 0
        self._record: SearchRecord | None = None

    def read(self) -> SearchRecord:
        with self.path.open("rb") as file:
            file.seek(self.position)
            for line in file:
                if not line.endswith(b"\n"):
                    break
                try:
                    self._apply(line)
                except (ValueError, KeyError, TypeError) as error:
                    cause = first_line(error)
                    raise PlatformError(
                        f"{self.path}, line {self._line + 1}: the journal is damaged: {cause}"
                    ) from error
                self.position += len(line)
                self._line += 1
        if self._record is None:
            raise PlatformError(f"{self.path} is empty")
        return self._record

    def _apply(self, line: bytes) -> None:
        if self._record is not None:
            self._record.apply(events.EVENT.validate_json(line))
        elif (stored := json.loads(line)["format"]) > events.JOURNAL_FORMAT:
            raise PlatformError(f"{self.path} has journal format {stored}, from a newer release: upgrade to open it")
        else:
            self._record = SearchRecord(events.Created.model_validate_json(line))


class Journal:
    """Appends events to a search's journal, and keeps `record` up to date with them."""

    def __init__(self, folder: SearchFolder, started: float | None) -> None:
        self.folder = folder
        self._reader = JournalReader(folder)
        self.record = self._reader.read()
        self._origin = None if started is None else started - self.record.last.elapsed

    @classmethod
    @contextmanager
    def open(cls, folder: SearchFolder, created: events.Created, started: float | None) -> Iterator["Journal"]:
        """Takes the lock. `created` begins the journal unless it exists.

        `started` is this run's Unix start time. Without it, the run does not count against the budget.
        """
        folder.path.mkdir(parents=True, exist_ok=True)
        with holding(folder):
            if not folder.journal.exists():
                write_atomically(folder.journal, _line(created.model_copy(update={"at": time.time()})))
            yield cls(folder, started)

    def elapsed(self) -> float:
        """The budget's clock: the seconds used so far, over all runs of the command."""
        return self.record.last.elapsed if self._origin is None else time.time() - self._origin

    def exclude_from_budget(self, seconds: float) -> None:
        """Sets the budget's clock back, for time that the search spent waiting for others."""
        if self._origin is not None:
            self._origin += seconds

    def append(self, event: events.Event) -> None:
        # Reading first and last keeps `record` equal to the file, even after an interrupt or a full disk.
        self._reader.read()
        if self.record.created.format < events.JOURNAL_FORMAT:
            self._raise_format()
        with self.folder.journal.open("r+b") as file:
            file.truncate(self._reader.position)
            file.seek(self._reader.position)
            file.write(_line(event.model_copy(update={"at": time.time(), "elapsed": round(self.elapsed(), 3)})))
            file.flush()
            if not isinstance(event, _EXPENDABLE):
                os.fsync(file.fileno())
        self._reader.read()

    def _raise_format(self) -> None:
        """Makes an older release say that the journal is newer, instead of misreading the lines that are to come.

        Only the digit is overwritten, so a crash cannot tear the line, and a reader that follows it keeps its place.
        """
        with self.folder.journal.open("r+b") as file:
            digit = re.search(rb'"format": ?(\d)', file.readline())
            assert digit
            file.seek(digit.start(1))
            file.write(str(events.JOURNAL_FORMAT).encode())
            file.flush()
            os.fsync(file.fileno())
        self.record.created.format = events.JOURNAL_FORMAT

    def note(self, text: str) -> None:
        if text not in self.record.notes:
            self.append(events.Note(text=text))

    def doing(self, text: str) -> None:
        if text != self.record.activity:
            self.append(events.Activity(text=text))


@contextmanager
def holding(folder: SearchFolder) -> Iterator[None]:
    """The search's lock, which whoever writes to its folder must hold."""
    lock = folder.lock()
    try:
        # Not at once, because `is_running` holds the lock for an instant.
        lock.acquire(timeout=1)
    except filelock.Timeout:
        raise PlatformError(
            f"the search {folder.name} is already running; follow it with `platform status {folder.name}`, "
            "or give another --name"
        ) from None
    try:
        yield
    finally:
        lock.release()


def _line(event: events.Event) -> bytes:
    return event.model_dump_json().encode() + b"\n"
