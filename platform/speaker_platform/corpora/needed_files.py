"""The files that a corpus is read from, wherever they lie, so that it can be sent to another machine."""

import os
from dataclasses import replace
from pathlib import Path

from speaker_platform.corpora.audio_paths import absolute_paths
from speaker_platform.corpora.readers import kaldi
from speaker_platform.corpora.readers.clip_tables.finding import NoSingleTable
from speaker_platform.corpora.readers.clip_tables.reading import open_clip_table, tables_of
from speaker_platform.corpora.readers.reader import Source
from speaker_platform.corpora.tables import MissingColumns
from speaker_platform.corpora.tables.files import resolved


def needed_files(name: str, source: Source) -> tuple[list[str], list[Path]]:
    """The audio files that a source's tables name, and those tables. Nothing is unpacked, and no pipe is run.

    Corpora with a layout of their own lie wholly in their folder, and have only a --speakers table to add.
    """
    source = replace(source, request=source.request.model_copy(update={"run_pipes": False}))
    listed: list[str] = []
    tables: list[Path] = []
    if name == "kaldi":
        for scp in kaldi.find_lists(source.root):
            listed += kaldi.read_directory(scp.parent, source)["path"].dropna().tolist()
            tables.append(scp)
    elif name == "csv":
        try:
            for path in tables_of(source).splits:
                opened = open_clip_table(path, source)
                listed += absolute_paths(opened.table.rows["path"], opened.files[0]).tolist()
                tables += opened.files
        except (NoSingleTable, MissingColumns):
            # A resumed search may have stored the options that make sense of it. If not, reading it says what is wrong.
            pass
    if (speakers := source.request.speakers.get(name)) and speakers.expanduser().is_file():
        tables.append(resolved(speakers))
    files = {os.path.normpath(file) for file in set(listed) if Path(file).is_file()}
    return sorted(files - set(map(str, tables))), tables
