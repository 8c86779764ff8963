"""An encoder in an ONNX file, from a waveform or Kaldi's filter banks to one embedding for a clip."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from speaker_trainers.config import Extraction
from speaker_trainers.config.extraction import ENCODER_RATE, FilterBanks
from speaker_trainers.features.encoder_inputs import EncoderInput
from speaker_trainers.features.spectral import LARGEST_CACHED, Signal
from speaker_trainers.onnx_runtime import open_session
from speaker_trainers.parts import UserPartError, user_digest, user_path

# Such networks shorten their input several times and then take a deviation over it, so a shorter clip is repeated.
_FEWEST_SAMPLES = ENCODER_RATE // 2
# The window and the scale of the samples that each toolkit trains with.
_TOOLKITS = {"wespeaker": ("hamming", 32768.0), "3d_speaker": ("povey", 1.0)}
_WESPEAKER_INPUT = "feats"
_MOST_BINS = 256


def onnx_embedding(signal: Signal, extraction: Extraction) -> np.ndarray:
    """[1, width]: the mean over the windows that any encoder would read."""
    name = extraction.encoder
    network = _loaded(name, user_path(name), user_digest(name), extraction.filter_banks)
    windows = EncoderInput.of(signal.samples, [extraction]).windows
    return np.mean([network.embed(window.samples) for window in windows], axis=0)[None]


class OnnxNetwork:
    """An ONNX file on one thread of the CPU. What it reads is told from the shape of its one input."""

    def __init__(self, name: str, path: Path, filter_banks: FilterBanks) -> None:
        """`name` is what errors call it."""
        self._name = name
        try:
            self._session = open_session(path)
        except Exception as error:  # ONNX Runtime's errors have no common base.
            raise self._unusable(f"ONNX Runtime cannot load it: {_reason(error)}") from error
        inputs = self._session.get_inputs()
        if len(inputs) != 1:
            names = ", ".join(each.name for each in inputs)
            raise self._unusable(f"it has {len(inputs)} inputs ({names}), and only the audio can be given")
        self._input = inputs[0]
        self._time_axis, self._bins = self._layout(self._input.shape)
        self._output = self._embedding_output([each.name for each in self._session.get_outputs()])
        if filter_banks == "auto":
            filter_banks = "wespeaker" if self._input.name == _WESPEAKER_INPUT else "3d_speaker"
        self._window, self._scale = _TOOLKITS[filter_banks]

    def embed(self, samples: np.ndarray) -> np.ndarray:
        if len(samples) < _FEWEST_SAMPLES:
            samples = np.resize(samples, _FEWEST_SAMPLES)
        frames = samples[:, None] if self._bins == 1 else self._filter_banks(samples)
        if len(self._input.shape) == 2:
            batch = samples[None]
        elif self._time_axis == 1:
            batch = frames[None]
        else:
            batch = frames.T[None]
        try:
            (output,) = self._session.run([self._output], {self._input.name: np.ascontiguousarray(batch, np.float32)})
        except Exception as error:
            raise self._unusable(f"it fails on an input of {list(batch.shape)}: {_reason(error)}") from error
        embedding = np.squeeze(output)
        if embedding.ndim != 1:
            raise self._unusable(f"its output {self._output} is {list(output.shape)}, not one embedding for a clip")
        if not (np.abs(embedding) <= LARGEST_CACHED).all():
            raise self._unusable(f"its output {self._output} is not finite, or too large for float16")
        return embedding.astype(np.float32)

    def _filter_banks(self, samples: np.ndarray) -> np.ndarray:
        """[frames, bins], less their mean over time."""
        import torch  # Takes seconds, and a network that reads waveforms does without.
        from torchaudio.compliance import kaldi

        waveform = torch.from_numpy(samples * self._scale)[None]
        banks = kaldi.fbank(waveform, num_mel_bins=self._bins, window_type=self._window).numpy()
        return banks - banks.mean(axis=0)

    def _layout(self, shape: list[Any]) -> tuple[int, int]:
        """The axis of time, and the number of bins, which is 1 for a waveform. A free axis has a name, or None."""
        free = [axis for axis in range(1, len(shape)) if not isinstance(shape[axis], int)]
        if len(shape) == 2 and free == [1]:
            return 1, 1
        if len(shape) == 3 and len(free) == 1 and shape[3 - free[0]] <= _MOST_BINS:
            return free[0], shape[3 - free[0]]
        raise self._unusable(
            f"its input {self._input.name} is {shape}, not [batch, samples] or [batch, frames, bins] with a fixed "
            "number of bins. Export it with time as a dynamic axis"
        )

    def _embedding_output(self, names: list[str]) -> str:
        likely = names if len(names) == 1 else [name for name in names if "emb" in name.lower()]
        if len(likely) != 1:
            raise self._unusable(f"it is not clear which of its outputs ({', '.join(names)}) is the embedding")
        return likely[0]

    def _unusable(self, problem: str) -> UserPartError:
        return UserPartError(f"{self._name} is not a usable encoder: {problem}")


@lru_cache(maxsize=4)
def _loaded(name: str, path: Path, content: str, filter_banks: FilterBanks) -> OnnxNetwork:
    """`content` only keys the cache, for a file that is written again."""
    return OnnxNetwork(name, path, filter_banks)


def _reason(error: Exception) -> str:
    return " ".join(str(error).split())
