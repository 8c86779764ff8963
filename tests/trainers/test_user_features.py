import numpy as np
import pytest

from speaker_trainers.audio import pieces
from speaker_trainers.config import TrialConfig
from speaker_trainers.features.extraction import extract, identity, origin_of
from speaker_trainers.parts import UserPartError
from trainers.voices import voice

CLIP = voice(1.5)


def extractions_of(folder, body, kind="{}+mel"):
    folder.mkdir(exist_ok=True)
    (folder / "mine.py").write_text(f"import numpy as np\n\ndef feature(samples, rate):\n    {body}\n")
    features = {"kind": kind.format(f"{folder}/mine.py:feature")}
    return TrialConfig.model_validate({"features": features, "tasks": {"age": {}}}).extractions()


@pytest.mark.parametrize("hop", [80, 160, 512])
def test_any_frame_rate_lands_on_the_frames_of_the_other_features(tmp_path, hop):
    times, mel = extract(CLIP, extractions_of(tmp_path, f"return np.arange(0, len(samples), {hop})[:, None] / rate"))
    assert len(times) == len(mel)
    np.testing.assert_allclose(times[:, 0], np.arange(len(mel)) / 100, atol=0.011 + hop / 16_000)


def test_one_row_describes_each_piece_of_a_long_clip(tmp_path, monkeypatch):
    monkeypatch.setattr(pieces, "PIECE_SAMPLES", 10_000)
    lengths, mel = extract(CLIP, extractions_of(tmp_path, "return [[len(samples), 1]]"))
    np.testing.assert_array_equal(lengths, [[8000, 1]] * len(mel))


def test_a_function_that_changes_its_input_harms_no_other_feature(tmp_path):
    _, mel = extract(CLIP, extractions := extractions_of(tmp_path, "samples *= 0; return [[1]]"))
    np.testing.assert_array_equal(mel, extract(voice(1.5), extractions[1:])[0])


def test_it_is_cached_by_its_content_and_not_its_place(tmp_path):
    def identity_of(folder, body):
        (extraction,) = extractions_of(tmp_path / folder, body, "{}")
        return identity(extraction, origin_of([extraction], "float32"))

    assert identity_of("a", "return [[1]]") == identity_of("b", "return [[1]]") != identity_of("c", "return [[2]]")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return 1 / 0", r"mine\.py:4: ZeroDivisionError"),
        ("return samples", r"mine\.py:3: .* not \[frames, width\]"),
        ("return samples.reshape(160, -1)", r"mine\.py:3: .* Time must be the first axis"),
        ("return [[np.nan]]", r"mine\.py:3: .* NaN"),
        ("return [[1e6]]", r"mine\.py:3: .* float16"),
        ("return {'a': 1}", r"mine\.py:3: .* returns a dict"),
    ],
)
def test_a_mistake_is_reported_with_the_users_line(tmp_path, body, message):
    with pytest.raises(UserPartError, match=message):
        extract(CLIP, extractions_of(tmp_path, body))
