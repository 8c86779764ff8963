"""Plugs the simulated GPU into this process at the moment when it imports torch, unless Ray has hidden the GPUs."""

import importlib.machinery
import json
import os
import runpy
import sys
from pathlib import Path

_TESTS = Path(__file__).resolve().parents[2]


def _plug_in():
    if os.environ.get("CUDA_VISIBLE_DEVICES") == "" or "SIMULATED_GPU" not in os.environ:
        return
    sys.path.append(str(_TESTS))
    from simulated_gpu import Traits
    from simulated_gpu.plugging import plug_in_for_good

    plug_in_for_good(Traits(**json.loads(os.environ["SIMULATED_GPU"])))


class _AfterTorch:
    @classmethod
    def find_spec(cls, name, path, target=None):
        if name != "torch":
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        execute = spec.loader.exec_module

        def execute_and_plug_in(module):
            execute(module)
            _plug_in()

        spec.loader.exec_module = execute_and_plug_in
        return spec


sys.meta_path.insert(0, _AfterTorch)
# Python runs only the first module of this name.
if "OUTSIDE_CALLS_FILE" in os.environ:
    runpy.run_path(str(_TESTS / "intercepting" / "sitecustomize.py"))
