import json
import shutil
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from speaker_platform.errors import PlatformError
from speaker_platform.record.events import JOURNAL_FORMAT
from speaker_platform.record.folder import SearchFolder
from speaker_platform.record.journal import Journal, JournalReader
from stored.samples import unpack


@pytest.fixture(scope="module")
def whole(finished):
    return finished.search_folder("first").journal.read_bytes()


@given(share=st.floats(0, 1))
def test_journal_cut_at_any_byte_keeps_its_whole_lines_and_can_be_continued(whole, tmp_path_factory, share):
    folder, first_line = SearchFolder(tmp_path_factory.mktemp("cut")), whole.index(b"\n") + 1
    kept = whole[: first_line + int(share * (len(whole) - first_line))]
    folder.journal.write_bytes(kept)
    ended = sum(b'"trial_ended"' in line for line in kept.split(b"\n")[:-1])
    with Journal.open(folder, None, time.time()) as journal:
        journal.note("went on")
    record = JournalReader(folder).read()
    assert sum(record.counts().values()) == ended
    assert record.notes[-1] == "went on"
    shutil.rmtree(folder.path)


def test_damaged_line_is_named(whole, tmp_path):
    lines = whole.split(b"\n")
    lines[4] = lines[4][:20]
    (folder := SearchFolder(tmp_path)).journal.write_bytes(b"\n".join(lines))
    with pytest.raises(PlatformError, match=r"journal\.jsonl, line 5: the journal is damaged"):
        JournalReader(folder).read()


def test_a_journal_of_format_1_takes_the_new_format_only_when_it_is_added_to(platform):
    unpack(1, platform.folder)
    folder = platform.search_folder("stored")
    before, follower = folder.journal.read_bytes(), JournalReader(folder)
    follower.read()
    with Journal.open(folder, None, None) as journal:
        assert folder.journal.read_bytes() == before
        journal.note("went on")
    assert folder.journal.read_bytes().startswith(before.replace(b'"format":1', b'"format":%d' % JOURNAL_FORMAT, 1))
    assert follower.read().notes[-1] == "went on"


def test_newer_format_is_refused(tmp_path):
    (folder := SearchFolder(tmp_path)).journal.write_text(json.dumps({"format": 99}) + "\n")
    with pytest.raises(PlatformError, match="from a newer release"):
        JournalReader(folder).read()
