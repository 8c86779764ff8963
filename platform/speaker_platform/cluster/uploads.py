"""Gets corpora and other files from the laptop to the head, which serves them to the workers."""

import os
import re
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from speaker_platform.cluster import ssh
from speaker_platform.cluster.layout import UPLOADS
from speaker_platform.cluster.started import Cluster
from speaker_platform.corpora.locations import last_given, remember
from speaker_platform.corpora.readers import READERS
from speaker_platform.corpora.readers.reader import Source
from speaker_platform.corpora.request import CorpusRequest
from speaker_platform.errors import PlatformError
from speaker_platform.files import digest, write_atomically
from speaker_platform.home import Home

# The corpora whose tables may name audio that lies anywhere.
_LISTS_ITS_AUDIO = ("csv", "kaldi")


class Uploads:
    def __init__(self, cluster: Cluster, *, consented: bool) -> None:
        self._cluster, self._consented = cluster, consented
        self._home, self._memory = Home.from_environment(), Home(cluster.folder)
        # The user's own tables, which no output may replace.
        self.tables: set[Path] = set()

    def file(self, path: Path) -> str:
        """Sends a file or a folder that is no corpus, and returns its path on the head."""
        path = path.expanduser().resolve()
        self._send(path)
        return self._on_head(path)

    def corpus(self, name: str, request: CorpusRequest, *, for_training: bool) -> str | None:
        """Where the head will find one source of a corpus; None leaves that to the head."""
        if name not in READERS or (path := request.data.get(name) or self._usual_place(name)) is None:
            return None
        if path.expanduser().exists():
            path = path.expanduser().resolve()
            on_head = self._bring(name, Source(path, request, self._home))
        elif ssh.exists(self._cluster, path := Path(self._cluster.head_home, str(path).removeprefix("~/"))):
            on_head = str(path)
        elif name in request.data:
            raise PlatformError(f"{request.data[name]} exists neither here nor on {self._cluster} (--data for {name}).")
        else:
            return None
        if for_training:
            remember(name, path, self._memory)
        return on_head

    def _bring(self, name: str, source: Source) -> str:
        audio, lists = self._listed(name, source)
        if self._head_has(source.root, audio):
            return str(source.root)
        self._require_consent(name, source.root)
        print(f"Sending what the head lacks of {source.root}.", file=sys.stderr)
        self._send(source.root)
        if outside := [file for file in audio if not Path(file).is_relative_to(source.root)]:
            ssh.rsync(self._cluster, "/", ssh.remote(self._cluster, UPLOADS), files=outside)
        for table in lists if audio else ():
            self._repoint(table, os.path.commonpath([Path(file).parent for file in audio]))
        return self._on_head(source.root)

    def _usual_place(self, name: str) -> Path | None:
        if name == "demo":
            return None
        here = (path for path in (last_given(name, self._home), Path("data", name)) if path and path.exists())
        return last_given(name, self._memory) or next(here, None)

    def _listed(self, name: str, source: Source) -> tuple[list[str], Sequence[Path]]:
        """The audio that a corpus's tables name, and those tables."""
        if name not in _LISTS_ITS_AUDIO:
            return [], []
        reading = READERS[name].read(source)
        self.tables.update(reading.tables)
        audio = [os.path.normpath(path) for path in reading.clips["path"].dropna().unique() if Path(path).is_file()]
        return audio, reading.tables or list(source.root.rglob("wav.scp"))

    def _head_has(self, path: Path, audio: Sequence[str]) -> bool:
        """At the same place, with the same sizes and times, as on a shared mount."""
        comparing = ["--dry-run", "--recursive", "--out-format=%n", "/", ssh.remote(self._cluster, "/")]
        try:
            differing = ssh.rsync(self._cluster, *comparing, files=[str(path), *audio]).splitlines()
        except PlatformError:
            # The login may not look there. Any other fault shows again when the corpus is sent.
            return False
        return all(name.endswith("/") for name in differing)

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

    def _send(self, path: Path) -> None:
        """What was removed here is removed there, so that both hold the same corpus."""
        target = ssh.remote(self._cluster, UPLOADS)
        ssh.rsync(self._cluster, "--recursive", "--relative", "--no-implied-dirs", "--delete", str(path), target)

    def _repoint(self, table: Path, audio_folder: str) -> None:
        """Absolute paths in a table must name the head's copy of the audio."""
        start = re.escape(os.fsencode(audio_folder.rstrip("/") + "/"))
        prefix = os.fsencode(self._on_head(Path("/")).rstrip("/"))
        text, count = re.subn(rb"(?<![^\s,;|\"'])(?=%b)" % start, lambda match: prefix, table.read_bytes())
        if count:
            with tempfile.NamedTemporaryFile() as copy:
                Path(copy.name).write_bytes(text)
                ssh.rsync(self._cluster, copy.name, ssh.remote(self._cluster, self._on_head(table)))

    def _on_head(self, path: Path) -> str:
        return f"{self._cluster.head_home}/{UPLOADS}{path}"
