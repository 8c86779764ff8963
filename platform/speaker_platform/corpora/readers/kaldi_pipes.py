"""Entries of wav.scp. A piped one is shell code from whoever made the corpus, so it runs only on request."""

import re
import subprocess
from pathlib import Path

import xxhash

from speaker_platform.corpora.readers.reader import Source
from speaker_platform.files import write_atomically

_FILE = r"(?P<file>[\w./+@][\w./+@-]*)"
# Commands that only change a file's format. The file is read directly instead.
_CONVERSIONS = [
    re.compile(rf"(\S*/)?{command}\s*\|")
    for command in [
        rf"sph2pipe(\s+(-f\s+(wav|rif)|-p|-c\s+(?P<channel>[12])))*\s+{_FILE}",
        rf"sox\s+(-t\s+\w+\s+)?{_FILE}(\s+(-[trbe]\s+[\w-]+|-c\s+1))*\s+-",
        rf"flac(\s+-[cds]+|\s+--(decode|stdout|silent))+\s+{_FILE}",
        rf"ffmpeg(\s+-(v|loglevel)\s+\w+)?\s+-i\s+{_FILE}(\s+-(f|ar|acodec)\s+\w+|\s+-ac\s+1)*\s+(-|pipe:1)",
        rf"cat\s+{_FILE}",
    ]
]


def resolve_entry(entry: str, scp: Path, source: Source) -> tuple[str, str, str]:
    """The audio's path, its channel, and why it cannot be used."""
    if re.search(r"\.ark:\d+$", entry):
        return entry, "", "audio inside a Kaldi archive (.ark) is not read; extract it with wav-copy"
    if not entry.endswith("|"):
        return entry.strip('"'), "", ""
    for conversion in _CONVERSIONS:
        if match := conversion.fullmatch(entry):
            channel = match.groupdict().get("channel")
            return match["file"], str(int(channel) - 1) if channel else "", ""
    if not source.request.run_pipes:
        return str(scp), "", "a piped command in wav.scp, which runs only with --run-pipes"
    return _run(entry.removesuffix("|"), scp, source)


def _run(command: str, scp: Path, source: Source) -> tuple[str, str, str]:
    """Runs every time: nothing tells which files a command reads, so no earlier output can be trusted."""
    result = subprocess.run(command, shell=True, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    if result.returncode:
        return str(scp), "", f"its command in wav.scp failed with status {result.returncode}"
    output = source.home.corpora / "piped" / f"{xxhash.xxh3_128_hexdigest(result.stdout)}.wav"
    if not output.exists():
        write_atomically(output, result.stdout)
    return str(output), "", ""
