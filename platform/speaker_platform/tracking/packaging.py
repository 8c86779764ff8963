"""An ensemble's folder as an MLflow model, with a wheel of `speaker_trainers`, the code that reads it."""

import base64
import hashlib
import io
import zipfile
from importlib.metadata import version
from pathlib import Path

import mlflow.pyfunc
import numpy as np
import pandas as pd
import soundfile
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, DataType, Schema
from mlflow.types.schema import Array

import speaker_trainers
from speaker_platform.tracking.card import CARD_TEXT_FILE, ModelCard
from speaker_trainers.inference.ensemble import CARD_FILE, Ensemble
from speaker_trainers.inference.rows import column_types

# What `speaker_trainers` imports, and MLflow to load it.
_REQUIRED = (
    *("av", "filelock", "huggingface-hub", "librosa", "mlflow", "numpy", "pandas", "pydantic", "safetensors"),
    *("onnxruntime", "scipy", "silero-vad", "soundfile", "soxr", "timm", "torch", "torchaudio", "torchvision"),
    *("platformdirs", "transformers", "xxhash"),
)


def package(ensemble_folder: Path, card: ModelCard, destination: Path) -> None:
    (ensemble_folder / CARD_FILE).write_text(card.model_dump_json(indent=1), encoding="utf-8")
    wheel = build_trainers_wheel(ensemble_folder.parent / "wheels")
    mlflow.pyfunc.save_model(
        str(destination),
        loader_module="speaker_trainers.inference.pyfunc",
        data_path=str(ensemble_folder),
        # No inputs: MLflow refuses a plain list for named columns, and drops `channel` beside an unnamed one.
        signature=ModelSignature(outputs=_output_schema(Ensemble.load(ensemble_folder))),
        input_example=pd.DataFrame({"audio": [_synthetic_vowel()]}),
        pip_requirements=[
            *(f"{name}=={version(name).partition('+')[0]}" for name in _REQUIRED),
            f"wheels/{wheel.name}",
        ],
    )
    wheel.parent.rename(destination / "wheels")
    (destination / CARD_TEXT_FILE).write_text(card.markdown(), encoding="utf-8")


def _output_schema(ensemble: Ensemble) -> Schema:
    columns = column_types(ensemble.targets)
    profile = [ColSpec("string" if kind is str else "double", name, required=False) for name, kind in columns.items()]
    warnings = ColSpec(Array(DataType.string), "warnings")
    return Schema([*profile, ColSpec("double", "speech_seconds"), warnings, ColSpec("string", "error")])


def _synthetic_vowel() -> bytes:
    seconds = np.arange(4000) / 8000
    wave = sum(np.sin(2 * np.pi * 120 * harmonic * seconds) / harmonic for harmonic in range(1, 20))
    soundfile.write(buffer := io.BytesIO(), wave * 0.2, 8000, format="WAV")
    return buffer.getvalue()


def build_trainers_wheel(folder: Path) -> Path:
    source, name = Path(speaker_trainers.__file__).parent, f"speaker_trainers-{version('speaker-platform')}"
    files = {path.relative_to(source.parent).as_posix(): path.read_bytes() for path in sorted(source.rglob("*.py"))}
    metadata = {
        "METADATA": f"Metadata-Version: 2.1\nName: speaker-trainers\nVersion: {version('speaker-platform')}\n",
        "WHEEL": "Wheel-Version: 1.0\nGenerator: speaker-platform\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files |= {f"{name}.dist-info/{file}": text.encode() for file, text in metadata.items()}
    listed = [f"{path},sha256={_checksum(content)},{len(content)}\n" for path, content in files.items()]
    files[f"{name}.dist-info/RECORD"] = "".join([*listed, f"{name}.dist-info/RECORD,,\n"]).encode()
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path := folder / f"{name}-py3-none-any.whl", "w", zipfile.ZIP_DEFLATED) as wheel:
        for file, content in files.items():
            wheel.writestr(file, content)
    return path


def _checksum(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
