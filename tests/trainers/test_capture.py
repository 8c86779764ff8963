"""What a CUDA graph asks of a step, as far as a CPU can show it."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from speaker_trainers.training import frames, inputs
from speaker_trainers.training.lanes import Lane
from speaker_trainers.training.loop import Training
from trainers.planted import VARIANTS, fold_of, job_of, planted_corpus, store_of

CLIPS, LABELS = planted_corpus()
# Each reads a value on the host, or brings one from it.
HOST_OPERATIONS = {"_local_scalar_dense", "nonzero", "masked_select", "is_nonzero", "equal", "lift_fresh"}
CASES = VARIANTS | {
    "speakers": ("cnn2d", {"features": {"normalize": "speaker"}}),
    "recomputed": ("mobilenet_v2", {"features": {"normalize": "clip"}, "length": {"crop": "random"}}),
}


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        shapes = [each.shape for each in arguments if isinstance(each, torch.Tensor)]
        self.operations.append((operation.overloadpacket.__name__, shapes))
        return operation(*arguments, **options or {})


class RecordingLane(Lane):
    def compile(self, step, state, random):
        self.recordings = []
        for _ in range(2):
            with Recorder() as recorder:
                step()
            self.recordings.append(recorder.operations)
        return step


@pytest.mark.parametrize("case", CASES)
def test_step_repeats_its_operations_without_the_host_or_the_global_generator(case, monkeypatch):
    # As on a GPU: frames are resident and batches are not trimmed.
    monkeypatch.setattr(frames.FrameStore, "_fits", lambda *given: True)
    monkeypatch.setattr(inputs, "gather_batch", lambda *given, trim: frames.gather_batch(*given, trim=False))
    # Only a CPU's fused Adam reads its learning rate on the host.
    monkeypatch.setattr(torch.optim.AdamW, "step", lambda optimizer: None)
    backbone, sections = CASES[case]
    lane = RecordingLane(torch.device("cpu"))
    turns = Training(job_of(backbone, **sections), fold_of(LABELS), store_of(CLIPS), lane).run()
    next(turns)
    generator = torch.get_rng_state()
    while not hasattr(lane, "recordings"):
        next(turns)
    next(turns)

    first, second = ([each for each in operations if each[0] != "detach"] for operations in lane.recordings)
    assert first == second
    assert not HOST_OPERATIONS & {name for name, _ in first}
    assert torch.get_rng_state().equal(generator)
