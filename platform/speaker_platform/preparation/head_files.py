"""The driver's files, for code that may run on any node. Nodes need no shared mount: the head serves the others."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from speaker_platform.files import digest_file, write_atomically
from speaker_platform.home import Home
from speaker_trainers.parts.files import PARTS_FOLDER, UserFiles, files_in_use

Result = TypeVar("Result")


class FileServer:
    """The Ray actor on the driver's node, through which other nodes read and write its files."""

    def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        return function(*arguments)


@dataclass(frozen=True)
class HeadFiles:
    """Access to the driver's files from any node. Without a `server`, this process is on the driver's machine."""

    server: Any = None
    node_id: str = ""
    # The search's, at their places on the driver's node.
    user_files: UserFiles | None = field(default_factory=files_in_use)

    @property
    def are_here(self) -> bool:
        if self.server is None:
            return True
        import ray

        return ray.get_runtime_context().get_node_id() == self.node_id

    def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Runs a function where the files are."""
        if self.are_here:
            return function(*arguments)
        import ray

        return ray.get(self.server.call.remote(function, *arguments))

    @contextmanager
    def borrowed(self, path: Path) -> Iterator[Path]:
        """The file on this node for a moment. No audio stays behind on a worker."""
        if self.are_here:
            yield path
            return
        with tempfile.NamedTemporaryFile() as copy:
            copy.write(self.call(Path.read_bytes, path))
            copy.flush()
            yield Path(copy.name)

    def fetched(self, path: Path) -> Path:
        """A file that is named after its digest, on this node. Each node fetches it once."""
        if self.are_here:
            return path
        copy = Home.from_environment().cache / "fetched" / path.name
        if not copy.exists() or digest_file(copy) != path.stem:
            write_atomically(copy, self.call(Path.read_bytes, path))
        return copy

    def use_user_files(self) -> None:
        """Gives this process the search's user files. Each node fetches them once."""
        wanted, used = self.user_files, files_in_use()
        if wanted is None or (used and (used.parts, used.weight_folders) == (wanted.parts, wanted.weight_folders)):
            return
        if wanted.parts and not self.are_here:
            wanted = wanted.copy_to(Home.from_environment().cache / "fetched" / PARTS_FOLDER, self._download)
        wanted.use_in_process()

    def _download(self, path: Path, copy: Path) -> None:
        copy.write_bytes(self.call(Path.read_bytes, path))
