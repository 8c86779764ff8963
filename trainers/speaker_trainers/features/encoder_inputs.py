"""What a frozen encoder is given, made without torch so that decoding can run apart from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from speaker_trainers.audio.pieces import release
from speaker_trainers.config import Extraction
from speaker_trainers.config.extraction import ENCODER_RATE
from speaker_trainers.devices.verdict import Precision
from speaker_trainers.features.pretrained import with_fingerprint

# Attention costs the square of a window's length.
LONGEST_WINDOW = 15 * ENCODER_RATE
SHORTEST_WINDOW = ENCODER_RATE // 10
# Statistics have settled after two minutes, so a longer clip is sampled.
WINDOWS_FOR_STATISTICS = 8


@dataclass(frozen=True)
class EncoderSettings:
    """Where and how frozen encoders run."""

    device: str = "cpu"
    precision: Precision = "float32"
    # By an encoder's name, the fingerprint that its weights must have.
    fingerprints: Mapping[str, str] = field(default_factory=dict)

    def source_of(self, encoder: str) -> str:
        """The name by which this machine finds the right weights."""
        return with_fingerprint(encoder, self.fingerprints[encoder]) if encoder in self.fingerprints else encoder


@dataclass(frozen=True)
class Window:
    """A piece of a clip that is short enough for an encoder, and the extractions that need it."""

    samples: np.ndarray
    extractions: tuple[Extraction, ...]


@dataclass(frozen=True)
class EncoderInput:
    """One preprocessed clip, for all the extractions that share a run of one encoder."""

    encoder: str
    windows: list[Window]

    @classmethod
    def of(cls, samples: np.ndarray, extractions: Sequence[Extraction]) -> "EncoderInput":
        if len(samples) < SHORTEST_WINDOW:
            samples = np.pad(samples, (0, SHORTEST_WINDOW - len(samples)))
        pieces = np.array_split(samples, -(-len(samples) // LONGEST_WINDOW))
        sampled = set(np.linspace(0, len(pieces) - 1, WINDOWS_FOR_STATISTICS).round().tolist())
        windows = []
        for number, piece in enumerate(pieces):
            if wanted := tuple(each for each in extractions if each.frames_per_second or number in sampled):
                # A copy, so that a few windows do not keep a long clip in memory.
                windows.append(Window(piece.copy(), wanted))
        release(samples)
        return cls(extractions[0].encoder, windows)

    @property
    def nbytes(self) -> int:
        return sum(window.samples.nbytes for window in self.windows)
