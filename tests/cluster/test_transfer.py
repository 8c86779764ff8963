"""The head's end of a copy, which gets its paths through no shell."""

import io
import json
import os
import subprocess
import sys
import tarfile

import pytest

from speaker_platform.cluster import transfer
from speaker_platform.files import write_atomically

NAMES = ["c/a b.wav", "c/$(x); 'y'/*.wav", "c/-r", "c/line\nbreak", os.fsdecode(b"c/latin\xe9.wav"), "c/" + "n" * 200]


def head_end(action, folder, given):
    command = [sys.executable, "-m", transfer.__name__, action, folder]
    return subprocess.run(command, input=given, capture_output=True, check=True).stdout


def packed(files):
    transfer.pack(files, stream := io.BytesIO())
    return stream.getvalue()


def test_a_folder_is_mirrored_and_later_only_what_changed_is_asked_for(tmp_path):
    here, there = tmp_path / "here", tmp_path / "there"
    for name in NAMES:
        write_atomically(here / name, os.fsencode(name))
    (here / "c/loop").symlink_to(here / "c")
    write_atomically(there / "other/kept", b"")

    def lacking():
        stamps = {str(path.relative_to(here)): transfer.stamp(path) for path in transfer.files_below(here / "c")}
        return json.loads(head_end("compare", there, json.dumps({"stamps": stamps, "mirrored": ["c"]}).encode()))

    assert sorted(lacking()) == sorted(NAMES)
    head_end("receive", there, packed({name: here / name for name in NAMES}))
    assert all((there / name).read_bytes() == os.fsencode(name) for name in NAMES)
    (here / NAMES[0]).write_text("changed")
    (here / NAMES[1]).unlink()
    assert lacking() == NAMES[:1]
    assert not (there / NAMES[1]).parent.exists() and (there / "other/kept").exists()


def test_a_copy_that_breaks_off_leaves_no_half_file(tmp_path):
    (tmp_path / "long").write_bytes(bytes(100_000))
    with pytest.raises(tarfile.TarError):
        transfer.unpack(io.BytesIO(packed({"long": tmp_path / "long"})[:50_000]), tmp_path / "there")
    assert not list((tmp_path / "there").iterdir())


def test_nothing_is_written_outside_the_folder(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(tarfile.TarError, match="not a file below"):
        transfer.unpack(io.BytesIO(packed({"../outside": tmp_path / "file"})), tmp_path / "there")
    assert not (tmp_path / "outside").exists()
