"""How a device schedules lanes and survives faults, on the simulated GPU, and that this catches planted mistakes."""

import gc
from contextlib import nullcontext

import numpy as np
import pytest
import torch

from simulated_gpu import Traits
from simulated_gpu.plugging import plugged_in
from speaker_trainers.config import AudioConfig, Extraction
from speaker_trainers.features import encoding
from speaker_trainers.features.encoder_inputs import EncoderSettings
from speaker_trainers.features.encoders import whisper
from speaker_trainers.features.extraction import extract_all
from speaker_trainers.features.ragged import Ragged
from speaker_trainers.models.layers import Dropout, RandomLayer
from speaker_trainers.training import device as device_module
from speaker_trainers.training import lanes
from speaker_trainers.training.batches import Batches
from speaker_trainers.training.device import Device, DeviceFault, DeviceFit
from speaker_trainers.training.frames import FrameStore
from trainers.planted import fold_of, job_of, planted_corpus, store_of, train
from trainers.tiny_weights import tiny_encoder
from trainers.voices import voice

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="needs the simulated GPU, and so no real one")
CLIPS, LABELS = planted_corpus()
FOLD = fold_of(LABELS)
ODD_WIDTH = 23


@pytest.fixture(autouse=True)
def newer_graphs(monkeypatch):
    """The simulator goes on after a failed capture, whichever torch is installed."""
    monkeypatch.setattr(lanes, "_OLD_GRAPHS", False)


def job(backbone="mlp", *, width=16, seed=0, **training):
    return job_of(backbone, seed=seed, model={"width": width}, training={"epochs": 2, "batch_size": 50} | training)


def run(jobs, graphs=True, **traits):
    with plugged_in(Traits(**traits)) as gpu:
        return train(jobs, FOLD, store_of(CLIPS, "cuda"), graphs=graphs), gpu


def test_trial_whose_capture_fails_runs_eagerly_and_says_the_true_cause():
    jobs = [job(width=ODD_WIDTH), job()]
    (odd, usual), gpu = run(jobs, uncapturable_size=ODD_WIDTH)
    assert "a planted fault" in odd["capture_failure"] and not usual["capture_failure"]
    assert odd["curve"] == run(jobs[:1], graphs=False)[0][0]["curve"]
    assert (gpu.counts["capture"], gpu.hazards) == (1, [])


def test_failed_capture_ends_the_device_under_an_older_torch(monkeypatch):
    monkeypatch.setattr(lanes, "_OLD_GRAPHS", True)
    with pytest.raises(lanes.BrokenCapture, match="a planted fault"):
        run([job(width=ODD_WIDTH)], uncapturable_size=ODD_WIDTH)


def test_broken_device_is_not_taken_for_one_trials_error():
    with pytest.raises(DeviceFault, match="illegal memory access"):
        run([job(width=ODD_WIDTH)], fatal_size=ODD_WIDTH)


def peak_memory(one):
    return run([one])[1].peak_bytes


def test_trials_are_admitted_only_while_there_is_known_to_be_room(monkeypatch):
    monkeypatch.setattr(device_module, "_FREE_SHARE_TO_ADMIT", 0.45)
    monkeypatch.setattr(Device, "_retry_alone", lambda *given: pytest.fail("a trial ran out of memory"))
    jobs = [job("cnn", seed=seed, epochs=4) for seed in range(5)]
    results, gpu = run(jobs, memory=3 * peak_memory(jobs[0]))
    assert [result["error"] for result in results] == [None] * 5
    assert 1 < gpu.counts["most graphs"] < 5


def test_trial_that_runs_out_of_memory_beside_others_gets_the_device_alone_and_fails_only_there(monkeypatch):
    retried, retry = [], Device._retry_alone
    monkeypatch.setattr(Device, "_retry_alone", lambda *given: retried.append(given[1]) or retry(*given))
    small, large, huge = job("cnn", epochs=6), job("cnn", width=48), job("cnn", width=512)
    results, gpu = run([small, large, huge], memory=int(1.1 * peak_memory(large)))
    assert 1 in retried and gpu.hazards == []
    assert results[1]["curve"] == run([large])[0][0]["curve"]
    assert [result["error"] and result["error"].kind for result in results] == [None, None, torch.OutOfMemoryError]


def test_lanes_overlap_and_the_thread_blocks_no_more_often_in_a_longer_epoch():
    waits = {}
    for batch_size in (10, 2):
        results, gpu = run([job(seed=seed, batch_size=batch_size) for seed in range(3)])
        assert gpu.counts["replay"] == 3 * 2 * 100 // batch_size and gpu.counts["most graphs"] == 3
        assert [result["error"] for result in results] == [None] * 3
        waits[batch_size] = gpu.counts["blocking wait"]
    assert waits[2] <= waits[10] * 1.1


def test_trial_removed_in_full_flight_frees_its_lane_without_blocking():
    with plugged_in() as gpu:
        device, store = Device(torch.device("cuda")), store_of(CLIPS, "cuda")
        device.add(0, DeviceFit(job(batch_size=2), FOLD, store))
        while gpu.counts["replay"] < 16:
            list(device.advance())
        waits = gpu.counts["blocking wait"]
        device.remove(0)
        while device.is_busy:
            list(device.advance())
        assert (gpu.counts["blocking wait"], len(gpu.graphs), gpu.hazards) == (waits, 0, [])


def test_features_that_do_not_fit_are_fed_to_a_graph_from_pinned_memory():
    with plugged_in() as gpu:
        train([job("cnn")], FOLD, FrameStore(lambda extraction: Ragged.of(CLIPS), torch.device("cuda"), memory=1000))
    assert gpu.counts["replay"] == gpu.counts["upload from pinned memory"] == 4


def test_settings_of_the_process_are_left_as_they_were():
    def settings():
        return torch.backends.cudnn.allow_tf32, torch.backends.cudnn.deterministic, gc.isenabled()

    with plugged_in():
        before = settings()
        train([job()], FOLD, store_of(CLIPS, "cuda"))
        assert settings() == before


@pytest.fixture
def encode(tmp_path):
    """Statistics of eight clips of about a second, on the simulated GPU that is plugged in."""
    tiny_encoder(tmp_path, "whisper")
    statistics = [Extraction(audio=AudioConfig(), kind="encoder_statistics", encoder=str(tmp_path))]
    clips = [voice(0.6 + number / 25, seed=number) for number in range(8)]

    def encode(device="cuda"):
        encoding._loaded.cache_clear()
        return np.array(extract_all(clips, statistics, EncoderSettings(device)), float)

    yield encode
    encoding._loaded.cache_clear()


def test_encoder_batches_clips_of_like_length_and_halves_a_batch_that_does_not_fit(encode, monkeypatch):
    sizes, run_batch = [], encoding.FrozenEncoder._run_batch
    monkeypatch.setattr(
        encoding.FrozenEncoder, "_run_batch", lambda *given: sizes.append(len(given[1])) or run_batch(*given)
    )
    with plugged_in():
        whole = encode()
    with plugged_in(Traits(memory=1_500_000)):
        halved = encode()
    assert sizes[:3] == [8, 8, 4]
    np.testing.assert_allclose(halved, whole, atol=2e-3)


# Each of the following plants a mistake that works on a CPU.


def planted_in_dropout(monkeypatch, mistake):
    forward = Dropout.forward
    monkeypatch.setattr(Dropout, "forward", lambda self, x: mistake(forward(self, x)))


@pytest.mark.parametrize(
    ("mistake", "sign"),
    [
        (lambda x: x + torch.zeros(x.shape[-1]), "the same device"),
        (lambda x: x * x.detach().numpy().any(), "to numpy"),
        (lambda x: x + 0 * torch.rand(1, generator=torch.Generator(), device=x.device), "Expected a generator"),
    ],
)
def test_simulator_catches_mixing_devices(monkeypatch, mistake, sign):
    planted_in_dropout(monkeypatch, mistake)
    assert sign in str(run([job(precision="float32")])[0][0]["error"])


@pytest.mark.parametrize(
    ("mistake", "sign"),
    [
        (lambda x: x * (x.sum().item() < np.inf), "waiting for the GPU"),
        (lambda x: x + 0 * x[x > 0].sum(), "waiting for the GPU"),
        (lambda x: x * torch.tensor([1.0], device=x.device), "waiting for the GPU"),
        (lambda x: x + 0 * torch.rand(1, device=x.device), "the generator that all graphs share"),
    ],
)
def test_simulator_catches_what_a_graph_cannot_hold(monkeypatch, mistake, sign):
    planted_in_dropout(monkeypatch, mistake)
    assert sign in run([job()])[0][0]["capture_failure"]


def test_simulator_replays_a_stale_tensor(monkeypatch):
    plan = Batches.plan_epoch

    def plan_into_a_new_tensor(batches, *given):
        batches._windows = batches._windows.clone()
        plan(batches, *given)

    monkeypatch.setattr(Batches, "plan_epoch", plan_into_a_new_tensor)
    (graphed,), (eager,) = (run([job()], graphs=graphs)[0] for graphs in (True, False))
    assert graphed["curve"][0] == eager["curve"][0] and graphed["curve"][1] != eager["curve"][1]


def test_simulator_catches_a_race_between_streams(monkeypatch):
    def draw_on_another_stream(layer, *shape, device):
        with torch.cuda.stream(torch.cuda.Stream()):
            return torch.rand(shape, generator=layer.generator, device=device)

    monkeypatch.setattr(RandomLayer, "uniform", draw_on_another_stream)
    assert "races with another stream" in str(run([job()])[0][0]["error"])


def test_simulator_catches_graphs_destroyed_at_the_wrong_time(monkeypatch):
    monkeypatch.setattr(lanes, "_without_garbage_collection", nullcontext)
    leftovers = []
    monkeypatch.setattr(lanes.CudaLane, "clear", lambda lane: leftovers.append(lane._graph))
    with plugged_in() as gpu:
        device, store = Device(torch.device("cuda")), store_of(CLIPS, "cuda")
        for key in range(2):
            device.add(key, DeviceFit(job(), FOLD, store))
        while device.is_busy:
            list(device.advance())
        leftovers[0].reset()
    assert any("garbage collector" in each for each in gpu.hazards)
    assert any("after its stream's next capture" in each for each in gpu.hazards)


def test_padding_that_is_not_masked_shows(encode, monkeypatch):
    monkeypatch.setattr(whisper, "real_frames", lambda x, counts: torch.ones_like(x[:, :1], dtype=torch.bool))
    with plugged_in():
        assert np.abs(encode() - encode("cpu")).max() > 0.01
