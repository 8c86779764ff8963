import pytest
import torch

from speaker_trainers.models.network import BACKBONES
from trainers.planted import fold_of, job_of, planted_corpus, store_of, train

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("backbone", BACKBONES)
def test_curve_is_the_same_eager_in_a_graph_and_beside_seven_others(backbone, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    clips, labels = planted_corpus()
    fold, store, job = fold_of(labels), store_of(clips, "cuda"), job_of(backbone)
    others = [job_of(list(BACKBONES)[seed % len(BACKBONES)], seed=seed) for seed in range(1, 8)]

    eager, graphed, crowded = (
        train(jobs, fold, store, graphs=graphs)[0]
        for jobs, graphs in [([job], False), ([job], True), ([job, *others], True)]
    )

    assert [eager["error"], graphed["error"], crowded["error"]] == [None] * 3
    losses = [[epoch["train_loss"] for epoch in result["curve"]] for result in (eager, graphed, crowded)]
    assert losses[0][-1] < losses[0][0] / 2
    assert losses[1] == pytest.approx(losses[0], rel=1e-4)
    assert losses[2] == pytest.approx(losses[0], rel=1e-4)
