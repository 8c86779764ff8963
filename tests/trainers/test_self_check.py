"""The self-check finds each level on simulated GPUs with planted faults, and its verdict is remembered."""

import os

import pytest
import torch

import simulated_gpu
from simulated_gpu.plugging import SMALL_CHECK, plugged_in
from speaker_trainers.devices import checking
from speaker_trainers.devices.verdict import Level, Verdict
from speaker_trainers.training.self_check import reports

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="needs the simulated GPU, and so no real one")


@pytest.mark.parametrize(
    ("traits", "level", "reason"),
    [
        ({"graphs_that_clash": 2}, Level.ONE_GRAPHED_LANE, "training 8 trials at once failed: the "),
        ({"graphs_that_clash": 1}, Level.EAGER, "training in a CUDA graph failed: the mlp's train_loss was"),
        ({"cannot_capture": True}, Level.EAGER, "training in a CUDA graph failed: CUDA error"),
        ({"wrong_operation": "addmm"}, Level.CPU, "training failed: the mlp"),
        # Adam would hide a gradient of the wrong size.
        ({"wrong_operation": "threshold_backward"}, Level.CPU, "training failed: the mlp's gradient of"),
        ({"wrong_operation": "convolution"}, Level.CPU, "a cuDNN convolution failed: a sum was"),
        ({"failing_operation": "mm"}, Level.CPU, "a matrix product failed: CUDA error: no kernel image"),
    ],
)
def test_level_is_the_best_that_gives_right_results(traits, level, reason):
    with plugged_in(simulated_gpu.Traits(**traits)):
        *_, (verdict, next_step, is_final) = reports(SMALL_CHECK)
    assert (verdict.level, next_step, is_final) == (level, "", True)
    assert verdict.reason.startswith(reason)


def test_gpu_that_is_full_just_now_gets_no_final_verdict():
    with plugged_in(simulated_gpu.Traits(memory=1000)):
        *_, (verdict, _, is_final) = reports(SMALL_CHECK)
    assert (verdict.level, is_final) == (Level.CPU, False) and "out of memory" in verdict.reason


@pytest.fixture
def plug_in(monkeypatch):
    def plug_in(**traits):
        for name, value in simulated_gpu.environment(os.environ, **traits).items():
            monkeypatch.setenv(name, value)

    return plug_in


def test_verdict_is_remembered_until_the_driver_changes(plug_in, tmp_path):
    plug_in(failing_operation="convolution", failure="crash")
    crashed = checking.check_gpu(tmp_path)
    assert (crashed.level, crashed.reason) == (Level.CPU, "a cuDNN convolution ended the process (Aborted)")
    plug_in(bfloat16=False)
    assert checking.check_gpu(tmp_path) == crashed
    plug_in(bfloat16=False, driver="590.1")
    assert checking.check_gpu(tmp_path) == Verdict(simulated_gpu.NAME, Level.GRAPHED_LANES, "", "float16")


def test_check_that_hangs_is_ended_and_remembered_only_for_its_run(plug_in, tmp_path, monkeypatch):
    plug_in()
    report = '{"name": "GPU", "level": "eager", "precision": "float32", "next_step": "capturing", "is_final": false}'
    monkeypatch.setattr(checking, "_CHECK_COMMAND", ["sh", "-c", f"echo '{report}'; exec sleep 1000"])
    monkeypatch.setattr(checking, "_CHECK_SECONDS", 1)
    verdict = checking.check_gpu(tmp_path, run="first")
    assert (verdict.level, verdict.reason) == (Level.EAGER, "capturing did not end within 1 s")
    monkeypatch.setattr(checking, "_CHECK_COMMAND", ["sh", "-c", f"echo '{report}'; kill $$"])
    assert checking.check_gpu(tmp_path, run="first") == verdict
    assert "(Terminated)" in checking.check_gpu(tmp_path, run="second").reason
    monkeypatch.setattr(checking, "_CHECK_COMMAND", ["false"])
    assert checking.check_gpu(tmp_path, run="third").level == Level.CPU


def test_remembered_verdict_does_not_outlive_a_card_that_has_stopped_working(plug_in, tmp_path, monkeypatch):
    """This process has the simulated driver's listing, but no GPU."""
    plug_in()
    report = '{"name": "", "level": "eager", "reason": "", "precision": "float32", "next_step": "", "is_final": true}'
    monkeypatch.setattr(checking, "_CHECK_COMMAND", ["echo", report])
    monkeypatch.setattr(checking, "_process_verdict", None)
    assert checking.check_gpu(tmp_path).level == Level.EAGER
    assert checking.process_verdict(tmp_path).reason.startswith("starting CUDA failed")
    monkeypatch.setattr(checking, "_CHECK_COMMAND", ["false"])
    assert checking.check_gpu(tmp_path, afresh=True).level == checking.check_gpu(tmp_path).level == Level.CPU
