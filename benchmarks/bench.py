"""A scratch folder in which commands are timed on synthetic corpora."""

import os
import shutil
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import torch
import yaml

from speaker_platform.corpora.demo import generate_demo
from speaker_platform.home import Home
from speaker_platform.record.folder import SearchFolder
from speaker_platform.record.journal import JournalReader
from speaker_trainers.devices.checking import check_gpu

HAS_GPU = torch.cuda.is_available()
TIMIT_CLIPS = 6300


def running_rate(ends):
    """Trials per hour after the first eighth have ended, which leaves start-up out."""
    ends = sorted(ends)[max(1, len(ends) // 8) - 1 :]
    return 3600 * (len(ends) - 1) / (ends[-1] - ends[0])


@contextmanager
def repeating(action, *, seconds):
    done = threading.Event()

    def repeat():
        while not done.wait(seconds):
            action()

    (thread := threading.Thread(target=repeat)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()


class Bench:
    def __init__(self, folder, corpora):
        self.folder, self.corpora = folder, corpora.resolve()
        # Of the last command: by Unix time, the bytes that all of its processes held, less shared libraries and files.
        self.memory = {}
        self.fresh_home()

    def fresh_home(self):
        self.home = Home(self.folder / f"home-{time.monotonic_ns()}")
        if HAS_GPU:
            # A machine's GPU is checked only once, so that is not timed.
            (self.folder / "devices").mkdir(exist_ok=True)
            check_gpu(self.folder / "devices")
            shutil.copytree(self.folder / "devices", self.home.cache / "devices")

    def corpus(self, clips):
        """The arguments for a corpus of clips of 1 to 8 s, and its manifest."""
        data, manifest = self.corpora / f"corpus-{clips}", self.corpora / f"corpus-{clips}.csv"
        arguments = ["timit", "--data", data, "--tasks", "age,gender"]
        if not manifest.exists():
            generate_demo(data, speakers=clips // 10, clips_per_speaker=10, seconds=(1, 8))
            self.platform("corpus", *arguments, "--skip-audio", "--manifest", manifest)
        return arguments, manifest

    def space(self, content):
        (path := self.folder / f"space-{time.monotonic_ns()}.yaml").write_text(yaml.safe_dump(content, sort_keys=False))
        return ["--space", path]

    def platform(self, *arguments, status=0):
        return self._time([sys.executable, "-m", "speaker_platform", *arguments], status)

    def script(self, name, *arguments):
        return self._time([sys.executable, Path(__file__).with_name(name), *arguments], 0)

    def record(self, name):
        return JournalReader(SearchFolder.named(self.home, name)).read()

    def memory_at(self, moment):
        return self.memory[min(self.memory, key=lambda sampled: abs(sampled - moment))]

    def _note_memory(self):
        total = 0
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                total += (held := process.memory_info()).rss - held.shared
        self.memory[time.time()] = total

    def _time(self, command, status):
        environment, started = {**os.environ, "PLATFORM_HOME": str(self.home.root)}, time.perf_counter()
        self.memory = {}
        with repeating(self._note_memory, seconds=0.5):
            done = subprocess.run(list(map(str, command)), env=environment, capture_output=True, text=True)
            seconds = time.perf_counter() - started
        if done.returncode != status:
            sys.exit(f"{' '.join(map(str, command))} ended with {done.returncode}:\n{done.stderr[-3000:]}")
        return seconds
