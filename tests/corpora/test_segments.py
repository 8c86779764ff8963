"""Where a clip starts and ends, under any tool's names and in any spelling."""

import datetime
import math

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from corpora.layouts import write_audio, write_lines
from speaker_platform.corpora.listing import read_listing
from speaker_platform.corpora.segments import UNREADABLE, parse_duration, parse_times
from speaker_platform.errors import PlatformError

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
        ("path,end,duration", "2.25,1.75", [0.5, 2.25]),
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
