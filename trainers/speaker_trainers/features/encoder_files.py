"""What a speech encoder's folder holds, read without torch."""

import json
import math
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

import safetensors
import safetensors.numpy

from speaker_trainers.config import Extraction
from speaker_trainers.devices.verdict import Precision
from speaker_trainers.features.pretrained import CONFIG_FILE, PREPROCESSOR_FILE, TENSOR_FILE, WeightsUnavailable, fetch


@dataclass(frozen=True)
class Family:
    """What must be known of a family of encoders without loading torch."""

    # `module:Class` in the package `encoders`.
    implementation: str
    # A tensor whose name shows the encoder's prefix in a checkpoint of any larger model.
    landmark: str = "feature_projection.projection.weight"
    depth_setting: str = "num_hidden_layers"
    # A model may be served in float32, so 16 bits are only for a family whose numbers hardly change with them.
    tolerates_16_bits: bool = False


# By the `model_type` in their config.
FAMILIES = {
    "whisper": Family("whisper:Whisper", "conv1.weight", "encoder_layers", tolerates_16_bits=True),
    "wav2vec2": Family("wav2vec2:Wav2Vec2"),
    "wavlm": Family("wav2vec2:WavLM"),
    "hubert": Family("wav2vec2:Wav2Vec2"),
}
_MOST_HEADER_BYTES = 100
_LAYER = re.compile(r"(?:encoder\.)?layers\.(\d+)\.")


class EncoderFiles:
    """The config and weights of one encoder. Layers are counted from 1. Layer 0 is the input of the first."""

    def __init__(self, name: str) -> None:
        self.folder = fetch(name)
        try:
            self.config = json.loads((self.folder / CONFIG_FILE).read_bytes())
            self.model_type = self.config.get("model_type")
            if self.model_type not in FAMILIES:
                raise ValueError(f"its model type is {self.model_type}, not one of {', '.join(FAMILIES)}")
            self.family = FAMILIES[self.model_type]
            self.depth: int = self.config[self.family.depth_setting]
            with safetensors.safe_open(self.folder / TENSOR_FILE, "np") as file:
                keys = file.keys()
                layouts = {key: (file.get_slice(key).get_dtype(), file.get_slice(key).get_shape()) for key in keys}
            if any(dtype == "BF16" for dtype, _ in layouts.values()):
                raise ValueError("its weights are in bfloat16; save them in float32 or float16")
            landmark = self.family.landmark
            self._prefix = next(key for key in keys if key.endswith(landmark)).removesuffix(landmark)
        except (OSError, ValueError, KeyError, StopIteration, safetensors.SafetensorError) as error:
            reason = str(error) or "its weights are of another model"
            raise WeightsUnavailable(f"{name} is not a usable speech encoder: {reason}") from error
        names = [key.removeprefix(self._prefix) for key in keys if key.startswith(self._prefix)]
        self._bytes_of_name = {name: _tensor_bytes(name, *layouts[self._prefix + name]) for name in names}
        self._layer_of_name = {name: int(found[1]) + 1 if (found := _LAYER.match(name)) else 0 for name in names}

    @property
    def normalizes_samples(self) -> bool:
        path = self.folder / PREPROCESSOR_FILE
        return not path.exists() or json.loads(path.read_bytes()).get("do_normalize", True)

    @property
    def held_layers(self) -> int:
        return max(self._layer_of_name.values())

    def precision_given(self, fastest: Precision) -> Precision:
        return fastest if self.family.tolerates_16_bits else "float32"

    def cached_layers(self, extraction: Extraction) -> range:
        if extraction.layer is None:
            return range(min(extraction.depth or self.depth, self.depth) + 1)
        layer = max(0, min(extraction.layer, self.depth) - extraction.tuned_layers)
        return range(layer, layer + 1)

    def tensors(self, deepest: int, framework: str) -> dict:
        """The encoder's weights up to a layer, by their names within the encoder."""
        needed = [name for name, layer in self._layer_of_name.items() if layer <= deepest]
        with safetensors.safe_open(self.folder / TENSOR_FILE, framework) as file:
            return {name: file.get_tensor(self._prefix + name) for name in needed}

    def bytes_for(self, extraction: Extraction) -> int:
        """The size of the weights that the extraction needs."""
        deepest = self.cached_layers(extraction)[-1]
        return sum(self._bytes_of_name[name] for name, layer in self._layer_of_name.items() if layer <= deepest)

    def copy_for(self, extraction: Extraction, folder: Path) -> None:
        """Writes an encoder's folder with no more than the extraction needs."""
        folder.mkdir(exist_ok=True)
        tensors = self.tensors(self.cached_layers(extraction)[-1], "np")
        (folder / TENSOR_FILE).write_bytes(safetensors.numpy.save(tensors))
        (folder / PREPROCESSOR_FILE).write_text(json.dumps({"do_normalize": self.normalizes_samples}))
        shutil.copyfile(self.folder / CONFIG_FILE, folder / CONFIG_FILE)


def _tensor_bytes(name: str, dtype: str, shape: list[int]) -> int:
    """With its entry in the file's header. safetensors names a type by its bits, as in F16."""
    bits = re.search(r"\d+", dtype)
    return math.prod(shape) * (int(bits[0]) // 8 if bits else 1) + len(name) + _MOST_HEADER_BYTES
