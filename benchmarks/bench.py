"""A scratch folder in which commands are timed on synthetic corpora."""

import os
import subprocess
import sys
import time
from pathlib import Path

import yaml

from speaker_platform.corpora.demo import generate_demo
from speaker_platform.home import Home
from speaker_platform.record.folder import SearchFolder
from speaker_platform.record.journal import JournalReader


class Bench:
    def __init__(self, folder):
        self.folder = folder
        self.fresh_home()

    def fresh_home(self):
        self.home = Home(self.folder / f"home-{time.monotonic_ns()}")

    def corpus(self, clips):
        """The arguments for a corpus of clips of 1 to 8 s, and its manifest."""
        data, manifest = self.folder / f"corpus-{clips}", self.folder / f"corpus-{clips}.csv"
        arguments = ["timit", "--data", data, "--tasks", "age,gender"]
        if not manifest.exists():
            generate_demo(data, speakers=clips // 10, clips_per_speaker=10, seconds=(1, 8))
            self.platform("corpus", *arguments, "--skip-audio", "--manifest", manifest)
        return arguments, manifest

    def space(self, content):
        (path := self.folder / f"space-{time.monotonic_ns()}.yaml").write_text(yaml.safe_dump(content, sort_keys=False))
        return ["--space", path]

    def platform(self, *arguments, status=0):
        return self._time([Path(sys.executable).with_name("platform"), *arguments], status)

    def script(self, name, *arguments):
        return self._time([sys.executable, Path(__file__).with_name(name), *arguments], 0)

    def record(self, name):
        return JournalReader(SearchFolder.named(self.home, name)).read()

    def _time(self, command, status):
        environment, started = {**os.environ, "PLATFORM_HOME": str(self.home.root)}, time.perf_counter()
        done = subprocess.run(list(map(str, command)), env=environment, capture_output=True, text=True)
        if done.returncode != status:
            sys.exit(f"{' '.join(map(str, command))} ended with {done.returncode}:\n{done.stderr[-3000:]}")
        return time.perf_counter() - started
