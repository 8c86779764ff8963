"""An ensemble's folder as an MLflow model."""

import io
from importlib.metadata import version
from pathlib import Path

import mlflow.pyfunc
import numpy as np
import pandas as pd
import soundfile
from mlflow.models import Model, ModelSignature
from mlflow.models.utils import _save_example
from mlflow.types import ColSpec, Schema

from speaker_platform.tracking.wheel import build_trainers_wheel
from speaker_trainers.inference.ensemble import Ensemble

# What `speaker_trainers` imports.
_REQUIRED = (
    *("av", "huggingface-hub", "librosa", "mlflow", "numpy", "pandas", "pydantic", "safetensors", "scipy"),
    *("soundfile", "soxr", "timm", "torch", "torchvision", "transformers"),
)


def package(ensemble_folder: Path, destination: Path) -> None:
    outputs = []
    for task, target in Ensemble.load(ensemble_folder).targets.items():
        outputs.append(ColSpec("string" if target.classes else "double", task))
        outputs += [
            ColSpec("double", f"{task}_{part}") for part in (["probability"] if target.classes else ["low", "high"])
        ]
    wheel = build_trainers_wheel(ensemble_folder.parent / "wheels")
    mlflow.pyfunc.save_model(
        str(destination),
        loader_module="speaker_trainers.inference.pyfunc",
        data_path=str(ensemble_folder),
        signature=ModelSignature(Schema([ColSpec("binary", "audio")]), Schema(outputs)),
        pip_requirements=[
            *(f"{name}=={version(name).partition('+')[0]}" for name in _REQUIRED),
            f"wheels/{wheel.name}",
        ],
    )
    wheel.parent.rename(destination / "wheels")
    # Added afterwards: given the example, `save_model` would load torch to try it.
    model = Model.load(str(destination))
    _save_example(model, pd.DataFrame({"audio": [_synthetic_vowel()]}), str(destination))
    model.save(str(destination / "MLmodel"))


def _synthetic_vowel() -> bytes:
    seconds = np.arange(4000) / 8000
    wave = sum(np.sin(2 * np.pi * 120 * harmonic * seconds) / harmonic for harmonic in range(1, 20))
    soundfile.write(buffer := io.BytesIO(), wave * 0.2, 8000, format="WAV")
    return buffer.getvalue()
