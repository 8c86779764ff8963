"""Files that a crash cannot leave half written, and whose damage can be told."""

import os
import time
import uuid
from pathlib import Path

import xxhash

from speaker_platform.errors import PlatformError

_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
_SEAL_BYTES = 16
_READ_BYTES = 1 << 20
_SETTLING_SECONDS = 2.0


def write_atomically(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        partial.unlink(missing_ok=True)


def digest(content: bytes) -> str:
    return xxhash.xxh3_128_hexdigest(content)


def digest_file(path: Path) -> str:
    state = xxhash.xxh3_128()
    with path.open("rb") as file:
        while chunk := file.read(_READ_BYTES):
            state.update(chunk)
    return state.hexdigest()


def seal(content: bytes) -> bytes:
    """The content followed by its checksum."""
    return content + xxhash.xxh3_128_digest(content)


def read_sealed(path: Path) -> bytes | None:
    """None if the file is missing or damaged."""
    try:
        sealed = path.read_bytes()
    except FileNotFoundError:
        return None
    content = sealed[:-_SEAL_BYTES]
    return content if xxhash.xxh3_128_digest(content) == sealed[-_SEAL_BYTES:] else None


def signature(path: Path) -> str:
    """Changes whenever the file does: unlike the modification time, the change time cannot be set back."""
    status = path.stat()
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}:{status.st_ino}"


def has_settled(path: Path) -> bool:
    """Whether its signature can be relied on. A file that has just changed could do so again within a clock tick."""
    return time.time() - path.stat().st_ctime > _SETTLING_SECONDS


def require_real_file(path: Path) -> None:
    """Reading a pipe could wait for ever, and a Git LFS pointer would only be called damaged."""
    if not path.is_file():
        raise PlatformError(f"{path} is not a file." if path.exists() else f"{path} does not exist.")
    with path.open("rb") as file:
        if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
            raise PlatformError(f"{path} is a Git LFS pointer, not the file itself. Run `git lfs pull` in its folder.")
