import shutil

import numpy as np
import pytest
import safetensors.numpy
import torch
import transformers

from speaker_trainers.config import AudioConfig, Extraction, TrialConfig
from speaker_trainers.features import encoder_inputs
from speaker_trainers.features.derived import EncoderOutputs
from speaker_trainers.features.encoder_files import EncoderFiles
from speaker_trainers.features.encoder_inputs import EncoderSettings
from speaker_trainers.features.encoders import open_encoder
from speaker_trainers.features.encoders.encoder import Layers
from speaker_trainers.features.extraction import extract, extract_all, identity, origin_of
from speaker_trainers.features.pretrained import WeightsUnavailable
from speaker_trainers.inference.formats import UnreadableModel
from speaker_trainers.inference.model import SpeakerModel
from speaker_trainers.inference.trained import TrainedModel
from trainers.tiny_weights import ENCODER_FAMILIES, ENCODER_LAYERS, ENCODER_WIDTH, published, tiny_encoder
from trainers.voices import CLIPS, VALIDATION, take_steps, voice


@pytest.fixture(scope="module", params=ENCODER_FAMILIES)
def encoder(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    return str(folder), tiny_encoder(folder, request.param)


@pytest.fixture
def whisper(tmp_path):
    tiny_encoder(tmp_path / "whisper", "whisper")
    return str(tmp_path / "whisper")


def frames_of(name, layer=None):
    return Extraction(audio=AudioConfig(), kind="encoder_frames", encoder=name, layer=layer)


def statistics_of(name):
    return Extraction(audio=AudioConfig(), kind="encoder_statistics", encoder=name)


def config_of(name, model, **features):
    return {
        "features": {"kind": "encoder", "encoder": name, **features},
        "length": {"seconds": 0.5},
        "model": model,
        "tasks": {"age": {"scale": "log"}, "gender": {}},
    }


@torch.no_grad()
def reference_layers(model, samples):
    """What transformers computes: the first layer's input, each later layer's input, and the final output."""
    if model.config.model_type == "whisper":
        features = transformers.WhisperFeatureExtractor()(samples, sampling_rate=16_000, padding="longest")
        inputs, encoder = torch.tensor(np.array(features.input_features)), model.get_encoder()
        encoder.config.max_source_positions = frames = inputs.shape[2] // 2
        table, encoder.embed_positions.num_embeddings = encoder.embed_positions.num_embeddings, frames
        outputs = encoder(inputs, output_hidden_states=True)
        encoder.config.max_source_positions = encoder.embed_positions.num_embeddings = table
    else:
        inputs = transformers.Wav2Vec2FeatureExtractor()(samples, sampling_rate=16_000, return_tensors="pt")
        outputs = model.base_model(inputs.input_values, output_hidden_states=True)
    return torch.cat([*outputs.hidden_states[:-1], outputs.last_hidden_state]).numpy()


def test_layers_and_their_statistics_match_transformers(encoder):
    name, model = encoder
    clip = voice(1.0)
    expected = reference_layers(model, clip.samples)

    every, second, beyond, statistics = extract(
        clip, [frames_of(name), frames_of(name, 2), frames_of(name, 60), statistics_of(name)]
    )

    close = {"rtol": 2e-3, "atol": 2e-3}
    np.testing.assert_allclose(every, np.concatenate(expected, axis=1), **close)
    np.testing.assert_allclose(second, expected[2], **close)
    np.testing.assert_allclose(beyond, expected[-1], **close)
    np.testing.assert_allclose(statistics[0], np.hstack([expected.mean(axis=1), expected.std(axis=1)]).ravel(), **close)


@pytest.mark.parametrize("name", ["openai/whisper-tiny", "facebook/wav2vec2-base-960h"])
def test_published_weights_match_transformers(name):
    clip, files = voice(0.5), EncoderFiles(published(name))
    expected = reference_layers(transformers.AutoModel.from_pretrained(files.folder), clip.samples)
    (frames,) = extract(clip, [frames_of(name, 4)])
    np.testing.assert_allclose(frames, expected[4], rtol=5e-3, atol=5e-3)


def test_whisper_in_bfloat16_stays_close_to_float32():
    extractions = [statistics_of(published("openai/whisper-tiny"))]
    found = {
        precision: np.array(extract_all(CLIPS[:4], extractions, EncoderSettings(precision=precision)), float)
        for precision in ("bfloat16", "float32")
    }
    assert (
        0
        < np.std(found["bfloat16"] - found["float32"])
        < 0.05 * np.std(found["float32"] - found["float32"].mean(axis=0))
    )


def test_tuned_layers_continue_the_cached_one_and_ignore_padding(encoder):
    name, _ = encoder
    first, last = (torch.tensor(each).float() for each in extract(CLIPS[1], [frames_of(name, 1), frames_of(name, 3)]))
    padded = torch.cat([first, torch.full((5, ENCODER_WIDTH), 9.0)])[None]
    mask = (torch.arange(padded.shape[1]) < len(first)).float()[None, :, None]
    outputs = open_encoder(EncoderFiles(name)).tail(1, 3, pretrained=True).train()(padded, mask)
    torch.testing.assert_close(outputs[0, : len(first)], last, rtol=0.02, atol=0.02)


def test_encoder_runs_once_per_window_and_no_deeper_than_needed(whisper, monkeypatch):
    runs, run = [], Layers._run

    def count_layers(*given):
        runs.append(0)
        for output in run(*given):
            runs[-1] += 1
            yield output

    monkeypatch.setattr(Layers, "_run", count_layers)
    monkeypatch.setattr(encoder_inputs, "LONGEST_WINDOW", 8_000)

    extract(voice(0.4), [frames_of(whisper, 1), frames_of(whisper, 2)])
    assert runs == [2]
    extract(voice(10), [statistics_of(whisper)])
    assert runs[1:] == [ENCODER_LAYERS] * 8

    frames, statistics = extract(voice(2), [frames_of(whisper, 0), statistics_of(whisper)])
    assert len(frames) == 100
    expected = np.hstack([frames.mean(axis=0, dtype=float), frames.std(axis=0, dtype=float)])
    np.testing.assert_allclose(statistics[0, : 2 * ENCODER_WIDTH], expected, atol=5e-3)


def test_pooled_heads_share_one_extraction_whatever_the_layer():
    choices = [{"layer": 1}, {"layer": 3}, {"layer_use": "mix"}, {"layer_use": "all"}]
    configs = [TrialConfig.model_validate(config_of("a/b", {}, **features)) for features in choices]
    assert {config.all_extractions() for config in configs} == {(statistics_of("a/b"),)}
    assert configs[0].pretrained() == ("a/b",)


def test_a_cut_encoder_gives_the_span_of_layers_asked_for(whisper):
    features = {"layer_use": "all", "depth": 2, "first_layer": 1}
    config = TrialConfig.model_validate(config_of(whisper, {"pooling": "mean"}, **features))
    whole, cut = extract(CLIPS[0], [statistics_of(whisper), *config.extractions()])
    assert cut.shape == (1, 3 * 2 * ENCODER_WIDTH)
    read = EncoderOutputs(config, cut.shape[1])([torch.from_numpy(cut)[None]], torch.ones(1, 1, 1))
    np.testing.assert_array_equal(read.view(2, -1), whole.reshape(-1, 2, ENCODER_WIDTH)[1:3, 0])


def test_identity_follows_the_weights_and_the_precision_and_not_the_folder(whisper, tmp_path):
    def identity_of(name, precision="float32"):
        return identity(statistics_of(name), origin_of([statistics_of(name)], precision))

    before = identity_of(whisper)
    assert identity_of(str(shutil.copytree(whisper, tmp_path / "moved"))) == before
    assert identity_of(whisper, "bfloat16") != before
    tiny_encoder(whisper, "whisper", seed=1)
    assert identity_of(whisper) != before


def test_other_weights_than_the_expected_ones_make_no_features(whisper):
    settings = EncoderSettings(fingerprints=origin_of([statistics_of(whisper)], "float32").encoders)
    tiny_encoder(whisper, "whisper", seed=1)
    with pytest.raises(WeightsUnavailable, match="not those that the search began with"):
        extract_all(CLIPS[:1], [statistics_of(whisper)], settings)


@pytest.mark.parametrize(
    ("model", "features", "stored_layers"),
    [
        ({"layers": 0}, {"layer_use": "all"}, 3),
        ({"pooling": "mean"}, {"layer_use": "mix"}, 3),
        ({}, {"layer": 2}, 3),
        ({}, {"layer_use": "all", "depth": 2, "first_layer": 1}, 2),
        ({"backbone": "cnn"}, {"layer_use": "mix", "depth": 2, "first_layer": 1}, 2),
        ({"backbone": "cnn"}, {"layer": 1}, 1),
        ({"backbone": "lstm"}, {"layer_use": "mix"}, 3),
        ({}, {"layer": 3, "tuned_layers": 2}, 1),
        ({"backbone": "cnn_lstm"}, {"layer": 9, "tuned_layers": 9}, 0),
    ],
)
def test_stored_model_repeats_validation_without_the_original(encoder, tmp_path, model, features, stored_layers):
    original = shutil.copytree(encoder[0], tmp_path / "original")
    description, result = take_steps(config_of(str(original), model, **features), epochs=2)
    description.save(tmp_path / "model", result["weights"])
    shutil.rmtree(original)

    outputs = SpeakerModel.of(TrainedModel.load(tmp_path / "model"))([CLIPS[row] for row in VALIDATION])

    for task, expected in result["outputs"].items():
        np.testing.assert_allclose(outputs[task], expected, atol=1e-3)
    assert EncoderFiles(str(tmp_path / "model" / "encoder")).held_layers == stored_layers


def test_tuning_moves_only_the_top_layers_and_can_follow_a_frozen_trial(whisper):
    _, frozen = take_steps(config_of(whisper, {}, layer=3))
    _, tuned = take_steps(config_of(whisper, {}, layer=3, tuned_layers=1), initial_weights=frozen["weights"])
    weights = safetensors.numpy.load(tuned["weights"])
    original = EncoderFiles(whisper).tensors(3, "np")["layers.2.fc1.weight"]
    assert {name.split(".")[2] for name in weights if name.startswith("tuned.layers.")} == {"3"}
    assert 0 < np.abs(weights["tuned.layers.3.fc1.weight"] - original).max() < 0.01


def test_tuned_trial_resumes_exactly(encoder):
    config = config_of(encoder[0], {"backbone": "cnn"}, layer=3, tuned_layers=2)
    _, whole = take_steps(config, epochs=3)
    _, resumed = take_steps(config, epochs=3, checkpoint=whole["checkpoints"][0])
    assert (resumed["curve"], resumed["weights"]) == (whole["curve"], whole["weights"])


def test_missing_weights_never_start_at_random(whisper):
    path = f"{whisper}/model.safetensors"
    safetensors.numpy.save_file(
        {name: tensor for name, tensor in safetensors.numpy.load_file(path).items() if "1.fc2" not in name}, path
    )
    with pytest.raises(WeightsUnavailable, match=r"lacks the weights of layers\.2\.fc2"):
        extract(CLIPS[0], [statistics_of(whisper)])


def test_model_without_its_encoder_is_unreadable(whisper, tmp_path):
    description, result = take_steps(config_of(whisper, {}))
    description.save(tmp_path / "model", result["weights"])
    shutil.rmtree(tmp_path / "model" / "encoder")
    with pytest.raises(UnreadableModel, match="encoder"):
        TrainedModel.load(tmp_path / "model")
