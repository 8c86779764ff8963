"""What the commands that train have in common: progress on the terminal, noise in the log, and how to go on."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from speaker_platform.cli.progress import showing_progress
from speaker_platform.cli.streams import output_to
from speaker_platform.cli.summary import print_summary
from speaker_platform.cli.terminal import plain_console
from speaker_platform.errors import PlatformError, Unresumable
from speaker_platform.home import Home
from speaker_platform.reports.outcome import outcome
from speaker_platform.search.opening import open_search
from speaker_platform.search.planning import Plan
from speaker_platform.tracking.store import Store

if TYPE_CHECKING:
    from speaker_platform.search.session import Session


@contextmanager
def working_on(plan: Plan, home: Home, *, started: float | None, resume: str) -> Iterator["Session"]:
    """Without `started`, the search is only reopened: it runs no trials, and its budget is not used."""
    Store(home).refuse_databricks()
    with open_search(plan, started) as journal:
        try:
            with output_to(plan.folder.log) as terminal, showing_progress(plan.folder, terminal):
                # Ray and MLflow are imported here, where they cannot reach the terminal.
                from speaker_platform.search.session import Session

                session = Session(journal, home, plan.hardware)
                with session.running(is_reopened=started is None):
                    _try_the_store(session)
                    yield session
        except (KeyboardInterrupt, SystemExit):
            print(f"Stopped. To resume: {resume}", file=sys.stderr)
            raise KeyboardInterrupt from None
        except Unresumable:
            raise
        except (PlatformError, OSError) as error:
            raise PlatformError(f"{error}\nNothing is lost. Once that is put right: {resume}") from error


def _try_the_store(session: "Session") -> None:
    """A store that refuses the records ends the search now, and not after its budget."""
    started = time.monotonic()
    is_up = session.mirror.try_writing()
    session.journal.exclude_from_budget(time.monotonic() - started)
    if not is_up:
        session.journal.note(f"MLflow at {session.store.public_uri} is down. The records will be sent later.")


def run_search(plan: Plan, *, home: Home, started: float, resume: str, quiet: bool) -> dict[str, Any]:
    with working_on(plan, home, started=started, resume=resume) as session:
        from speaker_platform.search.driver import drive

        drive(plan, session)
    if not quiet:
        print_summary(session.journal.record, plain_console())
    return outcome(session.journal.record)
