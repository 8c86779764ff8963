"""A wheel of the installed `speaker_trainers`, so that a model carries the code that reads it."""

import base64
import hashlib
import zipfile
from importlib.metadata import version
from pathlib import Path

import speaker_trainers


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
