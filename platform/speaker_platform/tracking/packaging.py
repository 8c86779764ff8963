"""An ensemble or its export as an MLflow model, with a wheel of `speaker_trainers`, the code that reads it."""

import base64
import hashlib
import io
import sys
import zipfile
from importlib.metadata import packages_distributions, version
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
from speaker_trainers.parts.files import PARTS_FOLDER, UserFiles

# What `speaker_trainers` imports to serve an exported file, and what it imports in all.
_REQUIRED_FOR_EXPORT = ("av", "numpy", "onnxruntime", "pandas", "pydantic", "soundfile", "soxr", "xxhash")
_REQUIRED = (
    *_REQUIRED_FOR_EXPORT,
    *("filelock", "huggingface-hub", "librosa", "platformdirs", "safetensors", "scipy", "silero-vad", "timm", "torch"),
    *("torchaudio", "torchvision", "transformers"),
)


def package(ensemble_folder: Path, card: ModelCard, destination: Path) -> None:
    (ensemble_folder / CARD_FILE).write_text(card.model_dump_json(indent=1), encoding="utf-8")
    required = {"mlflow", *_REQUIRED, *_imported_by_users_code(ensemble_folder)}
    _save(ensemble_folder, Ensemble.load(ensemble_folder), card, required, destination)


def package_export(file: Path, ensemble: Ensemble, card: ModelCard, destination: Path) -> None:
    """Its server takes the same requests as that of the version, and needs no torch."""
    _save(file, ensemble, card, {"mlflow-skinny", *_REQUIRED_FOR_EXPORT}, destination)


def _save(data: Path, ensemble: Ensemble, card: ModelCard, required: set[str], destination: Path) -> None:
    code_version = speaker_trainers.__version__
    mlflow.pyfunc.save_model(
        str(destination),
        loader_module="speaker_trainers.inference.pyfunc",
        data_path=str(data),
        # No inputs: MLflow refuses a plain list for named columns, and drops `channel` beside an unnamed one.
        signature=ModelSignature(outputs=_output_schema(ensemble)),
        input_example=_input_example(ensemble),
        pip_requirements=[
            *(f"{name}=={version(name).partition('+')[0]}" for name in sorted(required)),
            # pip looks for this folder beside requirements.txt. It would look for a wheel's own path from the working
            # directory, which in MLflow's Docker image is another.
            "--find-links wheels",
            f"speaker_trainers=={code_version}",
        ],
    )
    _write_trainers_wheel(destination / "wheels", code_version)
    (destination / CARD_TEXT_FILE).write_text(card.markdown(), encoding="utf-8")


def _output_schema(ensemble: Ensemble) -> Schema:
    columns = column_types(ensemble.targets)
    profile = [ColSpec("string" if kind is str else "double", name, required=False) for name, kind in columns.items()]
    warnings = ColSpec(Array(DataType.string), "warnings")
    lengths = [] if ensemble.embedding_width else [ColSpec("double", "speech_seconds")]
    return Schema([*profile, *lengths, warnings, ColSpec("string", "error")])


def _imported_by_users_code(ensemble_folder: Path) -> set[str]:
    """The installed packages that a user's network or feature imports. The model brings `speaker_trainers` itself."""
    modules = {name for part in UserFiles.load(ensemble_folder / PARTS_FOLDER).parts.values() for name in part.imports}
    modules -= {*sys.stdlib_module_names, "speaker_trainers", "speaker_platform"}
    providers = packages_distributions() if modules else {}
    return {name.lower().replace("_", "-") for module in modules for name in providers.get(module, ())}


def _input_example(ensemble: Ensemble) -> pd.DataFrame:
    if ensemble.embedding_width:
        return pd.DataFrame({"embedding": [[0.5] * ensemble.embedding_width]})
    return pd.DataFrame({"audio": [_synthetic_vowel()]})


def _synthetic_vowel() -> bytes:
    seconds = np.arange(4000) / 8000
    wave = sum(np.sin(2 * np.pi * 120 * harmonic * seconds) / harmonic for harmonic in range(1, 20))
    buffer = io.BytesIO()
    soundfile.write(buffer, wave * 0.2, 8000, format="WAV")
    return buffer.getvalue()


def _write_trainers_wheel(folder: Path, code_version: str) -> None:
    name, files = f"speaker_trainers-{code_version}", speaker_trainers.carried_files()
    metadata = {
        "METADATA": f"Metadata-Version: 2.1\nName: speaker-trainers\nVersion: {code_version}\n",
        "WHEEL": "Wheel-Version: 1.0\nGenerator: speaker-platform\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files |= {f"{name}.dist-info/{file}": text.encode() for file, text in metadata.items()}
    listed = [f"{path},sha256={_checksum(content)},{len(content)}\n" for path, content in files.items()]
    files[f"{name}.dist-info/RECORD"] = "".join([*listed, f"{name}.dist-info/RECORD,,\n"]).encode()
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(folder / f"{name}-py3-none-any.whl", "w", zipfile.ZIP_DEFLATED) as wheel:
        for file, content in files.items():
            wheel.writestr(file, content)


def _checksum(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
