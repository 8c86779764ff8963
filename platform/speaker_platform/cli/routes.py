"""Where each command runs once a cluster is up. A command that is not listed runs on this machine."""

from dataclasses import dataclass


@dataclass(frozen=True)
class OnHead:
    """Runs on the head, over SSH. Options are named as argparse stores them."""

    # As a Ray job, which goes on when the laptop is closed.
    as_job: bool = False
    # Options that may name a file of the laptop's, which is sent. A command's corpus is always seen to.
    reads: tuple[str, ...] = ()
    # Options that name a file or folder to write. It is brought back, as is all written in the working directory.
    writes: tuple[str, ...] = ()
    # Whether it reads or writes MLflow's store.
    uses_store: bool = True
    # It asks one question, and reads the answer from the terminal.
    asks: bool = False
    # Runs here unless --cluster is given.
    only_if_asked: bool = False


@dataclass(frozen=True)
class Tunnelled:
    """Runs on the laptop, with the head's MLflow server as its store unless the user names another."""

    # The tunnel is what the user came for: it takes the command's --port and lasts until Ctrl-C.
    stays_open: bool = False


ROUTES: dict[str, OnHead | Tunnelled] = {
    "search": OnHead(as_job=True, reads=("space",)),
    "prepare": OnHead(as_job=True, reads=("space",), uses_store=False),
    "train": OnHead(as_job=True, reads=("config",)),
    "evaluate": OnHead(as_job=True, writes=("out",)),
    "register": OnHead(as_job=True),
    "cache": OnHead(uses_store=False),
    "report": OnHead(writes=("out",), uses_store=False),
    "compare": OnHead(),
    "status": OnHead(uses_store=False),
    "stop": OnHead(uses_store=False),
    "delete": OnHead(asks=True),
    "corpus": OnHead(writes=("manifest", "left_out"), uses_store=False, only_if_asked=True),
    "doctor": OnHead(uses_store=False, only_if_asked=True),
    "predict": Tunnelled(),
    "audit": Tunnelled(),
    "models": Tunnelled(),
    "ui": Tunnelled(stays_open=True),
}
