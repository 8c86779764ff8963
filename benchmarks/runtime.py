"""The light runtime against `platform predict`: its size, its first answer, an hour's memory, and a folder's rows.

    python -m venv light && light/bin/pip install ./runtime
    python benchmarks/runtime.py light FILE.onnx MODEL FOLDER [--only start hour folder]

FILE.onnx is MODEL's export. The first clip in FOLDER is repeated to make a 5 s clip, and a stereo hour at 44.1 kHz.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from prediction import write_repeated

from speaker_platform.corpora.folders import audio_files

PARTS = ("start", "hour", "folder")
_RUNS = 5
# In a small process between, because a child's peak memory starts from its parent's.
_PEAK = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6)"""


def installed_megabytes(environment):
    """On the disk, with bytecode. Without pip and setuptools, which an empty environment has too."""
    packages = next(environment.glob("lib/*/site-packages"))
    own = [each for each in packages.iterdir() if not each.name.startswith(("pip", "setuptools", "pkg_resources"))]
    return sum(file.lstat().st_blocks * 512 for each in own for file in [each, *each.rglob("*")]) / 1e6


def timed(command):
    """Seconds on the clock, and what it printed. It runs outside the checkout."""
    start = time.perf_counter()
    done = subprocess.run(command, cwd=tempfile.gettempdir(), capture_output=True, text=True, check=False)
    if not done.stdout:
        raise SystemExit(done.stderr)
    return time.perf_counter() - start, done.stdout


def compare(found, expected):
    """Prints how far each field is from `platform predict`'s."""
    pairs = list(zip(found, expected, strict=True))
    for name in dict.fromkeys(name for row in expected for name in row):
        values = [(own.get(name), row.get(name)) for own, row in pairs]
        if gaps := [abs(a - b) for a, b in values if isinstance(a, float) and isinstance(b, float)]:
            print(f"  {name}: differs by {statistics.mean(gaps):.2g} on average and {max(gaps):.2g} at most")
        elif not name.endswith(("_interval", "_probabilities")):
            print(f"  {name}: the same in {sum(a == b for a, b in values)} of {len(pairs)} rows")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("environment", "file"):
        parser.add_argument(name, type=lambda text: Path(text).absolute())
    parser.add_argument("model")
    parser.add_argument("folder", type=lambda text: Path(text).absolute())
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    arguments = parser.parse_args()
    commands = {
        "runtime": [arguments.environment / "bin/speaker-runtime", arguments.file],
        "platform": [Path(sys.executable).with_name("platform"), "predict", arguments.model],
    }
    speech = Path(audio_files(arguments.folder)[0][0])
    print(f"installed: {installed_megabytes(arguments.environment):.0f} MB")
    with tempfile.TemporaryDirectory() as scratch:
        if "start" in arguments.only:
            clip = write_repeated(speech, Path(scratch, "clip.wav"), 5, 16_000, 1)
            for name, command in commands.items():
                seconds = [timed([*command, clip])[0] for _ in range(1 + _RUNS)][1:]
                print(f"{name}: first answer after {statistics.median(seconds):.2f} s, at most {max(seconds):.2f} s")
        if "hour" in arguments.only:
            hour = write_repeated(speech, Path(scratch, "hour.wav"), 3600, 44_100, 2)
            for name, command in commands.items():
                seconds, peak = timed([sys.executable, "-c", _PEAK, *command, hour])
                print(f"{name}: an hour takes {seconds:.0f} s and {float(peak):.0f} MB")
    if "folder" in arguments.only:
        (own, found), (usual, expected) = (timed([*each, arguments.folder, "--json"]) for each in commands.values())
        print(f"the folder: {own:.0f} s for the runtime, {usual:.0f} s for the platform")
        compare(json.loads(found), json.loads(expected))


if __name__ == "__main__":
    main()
