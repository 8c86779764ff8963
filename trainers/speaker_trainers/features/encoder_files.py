"""What a speech encoder's folder holds, read without torch."""

import json
import re
import shutil
from pathlib import Path

import safetensors
import safetensors.numpy

from speaker_trainers.config import Extraction
from speaker_trainers.features.pretrained import CONFIG_FILE, PREPROCESSOR_FILE, TENSOR_FILE, WeightsUnavailable, fetch

# Per model type, a tensor whose name shows the encoder's prefix in a checkpoint of any larger model.
_LANDMARKS = {
    "whisper": "conv1.weight",
    **dict.fromkeys(("wav2vec2", "wavlm", "hubert"), "feature_projection.projection.weight"),
}
_LAYER = re.compile(r"(?:encoder\.)?layers\.(\d+)\.")


class EncoderFiles:
    """Layers are counted from 1. Layer 0 is the input of the first."""

    def __init__(self, name: str) -> None:
        self.folder = fetch(name)
        try:
            self.config = json.loads((self.folder / CONFIG_FILE).read_bytes())
            self.family = self.config.get("model_type")
            if self.family not in _LANDMARKS:
                raise ValueError(f"its model type is {self.family}, not one of {', '.join(_LANDMARKS)}")
            self.depth: int = self.config["encoder_layers" if self.family == "whisper" else "num_hidden_layers"]
            with safetensors.safe_open(self.folder / TENSOR_FILE, "np") as file:
                keys = file.keys()
                types = {file.get_slice(key).get_dtype() for key in keys}
            if "BF16" in types:
                raise ValueError("its weights are in bfloat16; save them in float32 or float16")
            landmark = _LANDMARKS[self.family]
            self._prefix = next(key for key in keys if key.endswith(landmark)).removesuffix(landmark)
        except (OSError, ValueError, KeyError, StopIteration, safetensors.SafetensorError) as error:
            reason = str(error) or "its weights are of another model"
            raise WeightsUnavailable(f"{name} is not a usable speech encoder: {reason}") from error
        names = (key.removeprefix(self._prefix) for key in keys if key.startswith(self._prefix))
        self._layer_of_name = {name: int(found[1]) + 1 if (found := _LAYER.match(name)) else 0 for name in names}

    @property
    def normalizes_samples(self) -> bool:
        path = self.folder / PREPROCESSOR_FILE
        return not path.exists() or json.loads(path.read_bytes()).get("do_normalize", True)

    @property
    def held_layers(self) -> int:
        return max(self._layer_of_name.values())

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
        return len(self._weights_for(extraction))

    def _weights_for(self, extraction: Extraction) -> bytes:
        return safetensors.numpy.save(self.tensors(self.cached_layers(extraction)[-1], "np"))

    def copy_for(self, extraction: Extraction, folder: Path) -> None:
        """Writes an encoder's folder with no more than the extraction needs."""
        folder.mkdir(exist_ok=True)
        (folder / TENSOR_FILE).write_bytes(self._weights_for(extraction))
        (folder / PREPROCESSOR_FILE).write_text(json.dumps({"do_normalize": self.normalizes_samples}))
        shutil.copyfile(self.folder / CONFIG_FILE, folder / CONFIG_FILE)
