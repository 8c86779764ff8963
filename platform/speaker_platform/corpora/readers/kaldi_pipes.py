"""Entries of wav.scp. A piped one is shell code from whoever made the corpus, so it runs only on request."""

import re
import shlex
import subprocess
from pathlib import Path

import pandas as pd
import xxhash

from speaker_platform.corpora.audio_paths import absolute_paths
from speaker_platform.corpora.readers.reader import Source
from speaker_platform.files import write_atomically
from speaker_trainers.audio.decoding import is_decodable

NEEDS_RUN_PIPES = "a piped command in wav.scp, which runs only with --run-pipes"
_COMMAND_NOT_FOUND = 127
_FILE = r"(?P<file>[\w./+@][\w./+@-]*)"
# Commands that only change a file's format. The file is read directly instead, if it can be.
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
            if source.request.run_pipes and (file := _needing_conversion(match["file"], scp)):
                # The command runs in the working directory, which need not be where a relative path starts.
                command = entry[: match.start("file")] + shlex.quote(file) + entry[match.end("file") :]
                return _run(command.removesuffix("|"), scp, source)
            channel = match.groupdict().get("channel")
            return match["file"], str(int(channel) - 1) if channel else "", ""
    if not source.request.run_pipes:
        return str(scp), "", NEEDS_RUN_PIPES
    return _run(entry.removesuffix("|"), scp, source)


def _needing_conversion(listed: str, scp: Path) -> str | None:
    """The file's absolute path, if it is there and in a format that is not read, such as LDC's compressed calls."""
    file = Path(listed).absolute()
    try:
        # Kaldi's paths start from the working directory, and looking elsewhere takes long for each entry.
        if not file.exists():
            file = Path(absolute_paths(pd.Series([listed], dtype=str), scp)[0])
        return str(file) if file.is_file() and not is_decodable(file) else None
    except OSError:
        return None  # Reported when the audio is checked.


def _run(command: str, scp: Path, source: Source) -> tuple[str, str, str]:
    """Runs every time: nothing tells which files a command reads, so no earlier output can be trusted."""
    result = subprocess.run(command, shell=True, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    if result.returncode == _COMMAND_NOT_FOUND:
        return str(scp), "", "its command in wav.scp names a program that was not found; install it, or add it to PATH"
    if result.returncode:
        return str(scp), "", f"its command in wav.scp failed with status {result.returncode}"
    output = source.home.corpora / "piped" / f"{xxhash.xxh3_128_hexdigest(result.stdout)}.wav"
    if not output.exists():
        write_atomically(output, result.stdout)
    return str(output), "", ""
