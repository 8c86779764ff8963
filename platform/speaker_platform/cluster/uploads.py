"""Gets corpora and other files from the laptop to the head, which serves them to the workers."""

import os
import re
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from speaker_platform.cluster import ssh, transfer
from speaker_platform.cluster.layout import UPLOADS
from speaker_platform.cluster.started import Cluster
from speaker_platform.cluster.transfer import files_below
from speaker_platform.corpora.folders import MIRROR_MARKER
from speaker_platform.corpora.locations import last_given, needed_files, remember
from speaker_platform.corpora.readers import READERS
from speaker_platform.corpora.readers.reader import Source
from speaker_platform.corpora.request import CorpusRequest
from speaker_platform.corpora.tables.table import resolved
from speaker_platform.errors import PlatformError
from speaker_platform.files import digest, write_atomically
from speaker_platform.home import Home
from speaker_platform.spaces.document import Problems
from speaker_platform.spaces.library import read_space
from speaker_platform.spaces.parsing import parse_space
from speaker_platform.spaces.user_files import find_user_files, references, sent_with
from speaker_trainers.parts.consent import note_as_own
from speaker_trainers.parts.files import LIST_FILE


class Uploads:
    """Sends what one command needs from the laptop, and tells where the head will find it.

    On the head, a file lies under the uploads' folder at the path that it has here. A cloud gets a corpus only once
    the user has consented.
    """

    def __init__(self, cluster: Cluster, *, consented: bool) -> None:
        self._cluster, self._consented = cluster, consented
        self._home, self._memory = Home.from_environment(), Home(cluster.folder)
        # The user's own tables, which no output may replace.
        self.tables: set[Path] = set()

    def file(self, path: Path) -> str:
        """Sends a file or a folder that is no corpus, and returns its path on the head."""
        path = resolved(path)
        self._send(_named([path]), path)
        return self._on_head(path)

    def space(self, path: Path) -> str:
        """Sends a space's file with the user's files that it names, and returns its path on the head."""
        # The head reports the space's mistakes, and looks for any file that is not here.
        space = parse_space(read_space(str(path)), Problems(str(path)))
        files, folder = find_user_files(space, skip_missing=True), sent_with(resolved(path))
        if files or references(space):
            note_as_own(files, self._home.root)
            with tempfile.NamedTemporaryFile() as listing:
                Path(listing.name).write_text(files.listing())
                self._send({_name(folder / name): file for name, file in files.sources().items()}, path)
                transfer.send(self._cluster, UPLOADS, {_name(folder / LIST_FILE): Path(listing.name)})
        return self.file(path)

    def corpus(self, name: str, request: CorpusRequest, *, for_training: bool) -> str | None:
        """Where the head will find one source of a corpus; None leaves that to the head."""
        if name not in READERS:
            return None
        path = request.data.get(name) or self._usual_place(name)
        if path is None:
            return None
        path_on_head = Path(self._cluster.head_home, str(path).removeprefix("~/"))
        if path.expanduser().exists():
            path = resolved(path)
            on_head = self._bring(name, Source(path, request, self._home))
        elif ssh.exists(self._cluster, path_on_head):
            path = path_on_head
            on_head = str(path)
        elif name in request.data:
            raise PlatformError(f"{request.data[name]} exists neither here nor on {self._cluster} (--data for {name}).")
        else:
            return None
        if for_training:
            remember(name, path, self._memory)
        return on_head

    def speakers_table(self, name: str, path: Path) -> str:
        """Where the head will find it. It holds people's labels, so a cloud gets it only as it gets a corpus."""
        if not path.expanduser().is_file():
            return str(path)
        path = resolved(path)
        self.tables.add(path)
        if not transfer.differing(self._cluster, "/", _named([path])):
            return str(path)
        self._require_consent(f"The table of {name}'s speakers", path)
        return self.file(path)

    def _bring(self, name: str, source: Source) -> str:
        audio, tables = needed_files(name, source)
        self.tables.update(tables)
        # The table of speakers has an option of its own, and is sent with that.
        speakers = source.request.speakers.get(name)
        tables = [table for table in tables if not speakers or table.resolve() != speakers.expanduser().resolve()]
        files = _named([source.root, *tables, *map(Path, audio)])
        if not transfer.differing(self._cluster, "/", files):
            # At the same place, with the same sizes and times, as on a shared mount.
            return str(source.root)
        self._require_consent(name, source.root)
        print(f"Sending what the head lacks of {source.root}.", file=sys.stderr)
        self._send(files, source.root)
        # It has the readers look for the absolute paths of a table among the uploads.
        transfer.send(self._cluster, UPLOADS, {MIRROR_MARKER: Path(os.devnull)})
        if name == "kaldi" and audio:
            for table in tables:
                self._repoint(table, os.path.commonpath([Path(file).parent for file in audio]))
        return self._on_head(source.root)

    def _usual_place(self, name: str) -> Path | None:
        if name == "demo":
            return None
        here = (path for path in (last_given(name, self._home), Path("data", name)) if path and path.exists())
        return last_given(name, self._memory) or next(here, None)

    def _require_consent(self, name: str, path: Path) -> None:
        consent = self._cluster.folder / "may-upload" / digest(os.fsencode(path))
        if not self._cluster.is_cloud or consent.exists():
            return
        if not self._consented:
            raise PlatformError(
                f"{name} is only on this machine, at {path}, and {self._cluster} is in a cloud. If its licence lets "
                "you send it there, pass --upload; that is remembered. To work on this machine, pass --local."
            )
        write_atomically(consent, os.fsencode(path))

    def _send(self, files: dict[str, Path], root: Path) -> None:
        """What was removed from the root here is removed there, so that both hold the same corpus."""
        lacking = transfer.differing(self._cluster, UPLOADS, files, mirrored=[_name(root)] if root.is_dir() else [])
        transfer.send(self._cluster, UPLOADS, {name: files[name] for name in lacking})

    def _repoint(self, table: Path, audio_folder: str) -> None:
        """Absolute paths in a wav.scp, even within its shell commands, must name the head's copy of the audio."""
        start = re.escape(os.fsencode(audio_folder.rstrip("/") + "/"))
        prefix = os.fsencode(self._on_head(Path("/")).rstrip("/"))
        text, count = re.subn(rb"(?<![^\s,;|\"'])(?=%b)" % start, lambda match: prefix, table.read_bytes())
        if count:
            with tempfile.NamedTemporaryFile() as copy:
                Path(copy.name).write_bytes(text)
                transfer.send(self._cluster, UPLOADS, {_name(table): Path(copy.name)})

    def _on_head(self, path: Path) -> str:
        return f"{self._cluster.head_home}/{UPLOADS}{path}"


def _named(paths: Sequence[Path]) -> dict[str, Path]:
    return {_name(file): file for path in paths for file in files_below(path)}


def _name(path: Path) -> str:
    return str(path).lstrip("/")
