"""Where a clip starts and ends, under any tool's names and in any spelling."""

import datetime
import gzip
import json
import math

import numpy as np
import pandas as pd
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from corpora.layouts import write_audio, write_lines
from speaker_platform.corpora.listing import read_listing
from speaker_platform.corpora.segments import UNREADABLE, parse_duration, parse_times
from speaker_platform.corpora.validation import keep_usable
from speaker_platform.errors import PlatformError
from speaker_platform.prediction.inputs import find_inputs

WHOLE = [-1, -1]


@pytest.fixture
def bounds(root, home):
    """The start and end that a row gets, with -1 for none. The recording is 3 s at 8 kHz."""
    write_audio(root / "call.wav", 3)

    def bounds(header, cells):
        write_lines(root / "clips.csv", [header, f"call.wav,{cells}"])
        clip = read_listing(root / "clips.csv", home).iloc[0]
        return clip["problem"] or clip[["start", "end"]].astype(float).fillna(-1).tolist()

    return bounds


@pytest.mark.parametrize(
    ("header", "cells", "expected"),
    [
        ("path,offset,duration", "0.5,1.75", [0.5, 2.25]),
        ("path,start,duration", "0.5,1.75", [0.5, 2.25]),
        ("path,start,end,duration", "0.5,2.25,3", [0.5, 2.25]),
        ("path,end,duration", "2.25,1.75", [-1, 2.25]),
        ("path,start,length", "0.5,2", [0.5, -1]),
        ("path,start,duration", "0.5,3", [0.5, -1]),
        ("path,start,duration", "811.2,3", WHOLE),
        ("path,start,t1,sample_rate", "0.5,2,8000", [0.5, -1]),
        ("path,start,end,onset,t1", "0.5,2.25,1,2", [0.5, 2.25]),
        ("path,offset,length", "0.5,1.75", [0.5, 2.25]),
        ("path,onset,duration", "0.5,1.75", [0.5, 2.25]),
        ("path,from,to", "0.5,2.25", [0.5, 2.25]),
        ("path,starts,ends", "0.5,2.25", [0.5, 2.25]),
        ("path,stime,etime", "0.5,2.25", [0.5, 2.25]),
        ("path,tbeg,tdur", "0.5,1.75", [0.5, 2.25]),
        ("path,offset_in_file,duration", "0.5,1.75", [0.5, 2.25]),
        ("path,start,duration_samples", "0.5,14000", [0.5, 2.25]),
        ("path,t1", "2", WHOLE),
        ("path,onset", "2", WHOLE),
        ("path,from,duration", "2019,3", WHOLE),
        ("path,start_time", "14:30", WHOLE),
        ("path,start_year,english_start_age,dc_offset,duration", "2019,7,0.1,3", WHOLE),
        ("path,onset,offset", "0.5,2.25", [0.5, 2.25]),
        ("path,Start Time (s),End Time (s)", "0.5,2.25", [0.5, 2.25]),
        ("path,startTime,endTime", "0.5,2.25", [0.5, 2.25]),
        ("path,begin_ms,duration_ms", "500,1750", [0.5, 2.25]),
        ("path,start_offset,end_offset", "0.5,2.25", [0.5, 2.25]),
        ("path,tmin,tmax", "0.5,2.25", [0.5, 2.25]),
        ("path,start_sample,end_sample", "4000,18000", [0.5, 2.25]),
        ("wav,ID,duration,start,stop", "u,3.0,4000,18000", [0.5, 2.25]),
        ("wav,ID,start,stop", "u,0.5,2.25", [0.5, 2.25]),
        ("wav,ID,start,stop", "u,0,0", [0, -1]),
        ("file,start,end", "0 days 00:00:00.500000,NaT", [0.5, -1]),
        ("path,offset", "0.5", [0.5, -1]),
        ("audio_filepath,duration", "2", [-1, 2]),
        ("audio_filepath,offset,duration", "1,0", [1, -1]),
        ("path,duration", "2", WHOLE),
        ("path,age_onset,dc_offset,weekend,start_date,front_end,send", "7,0.1,1,2021-03-04,mfcc,1", WHOLE),
        ("path,start_time,from", "2021-03-04 10:15,Texas", WHOLE),
        ("path,begin_time,end_time", "811.2,814.2", WHOLE),
    ],
)
def test_conventions(bounds, header, cells, expected):
    assert bounds(header, cells) == expected


@pytest.mark.parametrize(
    ("header", "cells", "message"),
    [
        ("path,start_frame,end_frame", "50,225", r"line 2: the column start_frame \(50\)"),
        ("path,start,duration_frames", "0.5,175", "duration_frames"),
        ("path,word_start", "0.5", "word_start.*--not-segments word_start"),
        ("path,start,end,offset", "0.5,2.25,1", r"offset \(1\).*start already gives the start"),
        ("path,speech_onset,speech_offset", "1,2", r"speech_onset \(1\)"),
        ("path,vadStart,vadEnd", "1,2", "vadstart"),
        ("path,speech_offset,duration", "1,2", "speech_offset"),
        ("path,start,speech_duration", "1,2", "speech_duration.*--column duration=speech_duration"),
        ("path,offset,num_samples", "1,8000", "num_samples"),
        ("path,end_time,duration", "2,1", "only end_time would cut it"),
        ("path,start,length", "0,1\ncall.wav,1,1", "only start would cut it"),
        ("path,start,stop", "4000,18000", "too large to be seconds"),
    ],
)
def test_a_bound_that_cannot_be_used_is_an_error(bounds, header, cells, message):
    with pytest.raises(PlatformError, match=message):
        bounds(header, cells)


@pytest.mark.parametrize(
    ("header", "cells", "value"),
    [
        ("path,start,end", "2,1", "start 2, end 1"),
        ("path,offset,duration", "2,-1", "offset 2, duration -1"),
        ("path,offset,duration", "soon,1", "offset soon, duration 1"),
        ("path,start_ms,end_ms", '500,"2,250"', "start_ms 500, end_ms 2,250"),
        ("path,start,end", "?,2", "start ?, end 2"),
        ("path,start,channel", "1,0.5", "start 1, channel 0.5"),
    ],
)
def test_an_impossible_segment_is_named_with_its_line_and_values(bounds, header, cells, value):
    assert bounds(header, cells).endswith(f"clips.csv, line 2: {value})")


def test_a_call_is_never_used_whole_under_both_its_speakers(root, home):
    write_lines(root / "clips.csv", ["path,speaker,von,bis", "call.wav,anna,0,4.5", "call.wav,ben,4.5,9"])
    with pytest.raises(PlatformError, match=r"the column von \(0\) seems to say where"):
        read_listing(root / "clips.csv", home)
    write_lines(root / "clips.csv", ["path,speaker,channel", "call.wav,anna,A", "call.wav,ben,B"])
    assert read_listing(root / "clips.csv", home)["channel"].tolist() == [0, 1]
    write_lines(root / "clips.csv", ["path,speaker,channel", "anna.wav,anna,A", "ben.wav,ben,B"])
    assert read_listing(root / "clips.csv", home)["channel"].isna().all()


@pytest.mark.parametrize(
    ("first", "second", "advice"),
    [
        ({"timestamp": [0, 2], "words": ["hi"]}, {"timestamp": [2, 4], "words": ["so"]}, "column timestamp may"),
        ({"segments": [{"start": 0, "end": 2}]}, {"segments": [{"start": 2, "end": 4}]}, "column segments may"),
        ({"when": "0.0-2.0", "score": 1}, {"when": "2.0-4.0", "score": 2}, "column when may"),
        ({"party": "A"}, {"party": "B"}, "--column channel=party"),
        ({"channel_id": 0}, {"channel_id": 1}, "--column channel=channel_id"),
        ({"start": 0, "end": 4, "role": "agent"}, {"start": 0, "end": 4, "role": "caller"}, "differ in role"),
        ({}, {}, "its own start and end, or channel"),
    ],
)
def test_the_same_audio_under_several_speakers_is_refused_with_the_likely_column(root, home, first, second, advice):
    rows = [{"audio_filepath": "call.wav", "label": name, **row} for name, row in [("anna", first), ("ben", second)]]
    write_lines(root / "calls.jsonl", map(json.dumps, rows))
    with pytest.raises(PlatformError, match=rf"line 1: the same audio of call.wav .*\(anna, ben\).*{advice}"):
        read_listing(root / "calls.jsonl", home)


def test_one_file_under_two_speakers_among_many_is_not_refused(root, home):
    write_lines(root / "clips.csv", ["path,speaker", "1.wav,anna", "1.wav,ben", "2.wav,cem", "2.wav,Cem", "3.wav,dan"])
    assert len(read_listing(root / "clips.csv", home)) == 5


@pytest.mark.parametrize(("left", "right"), [("left", "Right"), ("A", "B")])
def test_a_side_is_a_channel_where_the_file_is_stereo(root, home, left, right):
    write_audio(root / "mono.wav")
    for name in ("1.wav", "2.wav"):
        soundfile.write(root / name, np.zeros((800, 2)), 8000)
    write_lines(root / "clips.csv", ["path,channel", f"1.wav,{left}", f"2.wav,{right}", f"mono.wav,{right}"])
    assert read_listing(root / "clips.csv", home)["channel"].fillna(-1).tolist() == [0, 1, -1]


def test_the_columns_that_cut_are_named_in_a_note_and_when_clips_fail(table, load_table, root, home):
    corpus = load_table(table.assign(t0="1", t1="2"))
    assert corpus.notes[0].endswith("cut from their files by t0 and t1.")
    assert "by t0 and t1" in find_inputs([root / "clips.csv"], home).note
    checks = pd.DataFrame({"key": "", "sound": "", "seconds": 0, "problem": "truncated"}, index=corpus.clips.index)
    with pytest.raises(PlatformError, match="--not-segments t0,t1"):
        keep_usable(corpus, checks)
    with pytest.raises(PlatformError, match="--not-segments t0,t1"):
        load_table(table.assign(t0="2", t1="1"))
    assert load_table(table.assign(t0="2", t1="1"), not_segments=["t0", "t1"]).clips["start"].isna().all()


def test_a_table_of_speakers_cannot_give_segments(table, load_table, tmp_path):
    write_lines(people := tmp_path / "people.csv", ["speaker,accent,start,end,channel", "s0,north,0,1,1"])
    with pytest.raises(PlatformError, match=r"people.csv has start, end, channel"):
        load_table(table, speakers={"csv": people})
    corpus = load_table(table, speakers={"csv": people}, not_segments=["start", "end", "channel"])
    assert corpus.clips["accent"].count() == 3


def test_a_listing_advises_only_options_that_exist(root, home):
    write_lines(root / "wav.scp", ["u1 sox 1.wav -t wav - trim 0 2 |"])
    assert "`platform corpus --run-pipes --manifest`" in read_listing(root / "wav.scp", home)["problem"].iloc[0]


def test_a_gzip_file_may_not_expand_without_limit(root, home):
    (root / "clips.jsonl.gz").write_bytes(gzip.compress(b" " * 1_000_000) * 60)
    with pytest.raises(PlatformError, match="expands to over 50 MB"):
        read_listing(root / "clips.jsonl.gz", home)


def test_the_user_can_say_what_a_column_is(table, load_table):
    table = table.assign(speech_start="500", f0_end=range(100, 160))
    corpus = load_table(table, ["f0_end"], column={"start_ms": "speech_start"}, not_segments=["f0_end"])
    assert set(corpus.clips["start"]) == {0.5}
    assert corpus.labels["f0_end"].max() == 159


@pytest.mark.parametrize(
    "text",
    ["62.5", "62,5", "1:02.5", "00:01:02,500", "0 days 00:01:02.500000", "1m2.5s", "62500 ms", "PT1M2.5S", "６２.５"],  # noqa: RUF001
)
def test_spellings_of_a_time(text):
    assert parse_times(pd.Series([text])).tolist() == [62.5]


@settings(max_examples=40, derandomize=True)
@given(st.timedeltas(datetime.timedelta(0), datetime.timedelta(days=3)))
def test_python_and_pandas_durations_read_back(duration):
    for text in (str(duration), str(pd.Timedelta(duration)), pd.Timedelta(duration).isoformat()):
        assert parse_duration(text) == pytest.approx(duration.total_seconds(), abs=1e-7)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.text("0123456789:.,-e dayshmpt", max_size=12), min_size=1))
def test_any_text_is_a_time_blank_or_unreadable(texts):
    assert all(math.isfinite(time) or math.isnan(time) or time == UNREADABLE for time in parse_times(pd.Series(texts)))
