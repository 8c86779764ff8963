"""One command's use of Ray, which is started or joined only if it turns out to be needed."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property

from speaker_platform.preparation.head_files import HeadFiles
from speaker_platform.record.journal import Journal
from speaker_platform.search.workers.devices import Devices
from speaker_platform.search.workers.runtime import Hardware, ray_session


class ClusterAccess(ExitStack):
    """Leaving it shuts Ray down, after whatever else has been put on this stack since."""

    def __init__(self, hardware: Hardware, name: str, say: Callable[[str], None], journal: Journal | None = None):
        super().__init__()
        self._hardware, self._name, self._say, self._journal = hardware, name, say, journal

    @cached_property
    def files(self) -> HeadFiles:
        if self._journal:
            self._journal.doing("Starting Ray")
        return self.enter_context(ray_session(self._hardware, self._name))

    @cached_property
    def devices(self) -> Devices:
        assert self.files
        return Devices(self._hardware, self._say, self._journal)
