import socket
from importlib.metadata import version

import pytest
import torch

import simulated_gpu

without_a_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")


def test_version(platform):
    assert platform.run("--version").stdout == f"platform {version('speaker-platform')}\n"


@without_a_gpu
def test_machine_without_a_gpu_has_no_problem_and_gets_no_store(platform):
    platform.environment.pop("HF_HUB_OFFLINE", None)
    found = platform.json("doctor")
    assert (found["device"], found["gpus"], found["cluster"]) == ("cpu", [], None)
    assert [each for each in found["problems"] if "GB free" not in each["problem"]] == []
    assert {each["name"] for each in found["weights"]} == {"openai/whisper-tiny", "openai/whisper-small"}
    assert not platform.home.mlflow.exists()


@without_a_gpu
def test_each_problem_comes_with_its_remedy(platform):
    platform.environment |= simulated_gpu.environment(platform.environment, failing_operation="convolution")
    platform.environment |= {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(platform.folder / "no-weights")}
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        platform.environment["MLFLOW_TRACKING_URI"] = f"http://me:secret@{address}"
        printed = platform.run("doctor").stdout
    problems = printed.split("Problem: ")[1:]
    for problem, remedy in [("cuDNN", "LD_LIBRARY_PATH"), (address, "MLFLOW_TRACKING_URI"), ("whisper-tiny", "Unset")]:
        assert any(problem in each and remedy in each.partition("Remedy:")[2] for each in problems)
    assert "secret" not in printed
