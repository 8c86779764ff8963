"""The last stage of a model: from frozen features to outputs, through one trained network."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import safetensors.torch
from torch import nn

from speaker_trainers.config import Extraction
from speaker_trainers.devices.arithmetic import exact_arithmetic
from speaker_trainers.features.encoder_files import EncoderFiles
from speaker_trainers.features.pretrained import WeightsUnavailable
from speaker_trainers.inference.description import WEIGHTS_FILE, ModelDescription
from speaker_trainers.inference.ensemble import Outputs
from speaker_trainers.inference.formats import UnreadableModel
from speaker_trainers.models.network import Network
from speaker_trainers.models.windows import FrameSource, WindowReader

# One name or number for each clip asked about. Only per-speaker normalisation reads it. None: all differ.
Speakers = Sequence[str] | Sequence[int] | np.ndarray | None


class TrainedModel(nn.Module):
    """What one fit learned: a network with its weights. A registered model has one or more as its members.

    It gives what validation gave during training, whether its features come from the cache or from new audio.
    """

    def __init__(self, description: ModelDescription, weights: bytes, encoder: Path | None = None) -> None:
        """`encoder` is a folder to use in place of the config's encoder."""
        super().__init__()
        self.description, self.encoder = description, encoder
        self._weights = safetensors.torch.load(weights)
        # Built when the first features show how wide they are.
        self.network: Network | None = None
        self.local_config = config = description.config
        if encoder:
            features = config.features.model_copy(update={"encoder": str(encoder)})
            self.local_config = config.model_copy(update={"features": features})

    @classmethod
    def load(cls, folder: Path) -> "TrainedModel":
        description = ModelDescription.load(folder)
        try:
            encoder = None
            if description.encoder_folder:
                encoder = EncoderFiles(str((folder / description.encoder_folder).resolve())).folder
            return cls(description, (folder / WEIGHTS_FILE).read_bytes(), encoder)
        except safetensors.SafetensorError as error:
            raise UnreadableModel(f"{folder / WEIGHTS_FILE} is damaged: {error}") from error
        except WeightsUnavailable as error:
            raise UnreadableModel(f"{folder} is damaged: {error}") from error

    @property
    def weights(self) -> bytes:
        """As they are stored."""
        return safetensors.torch.save(self._weights)

    def local_extractions(self) -> dict[Extraction, Extraction]:
        """For each extraction of its config, the same with the encoder that is stored beside the weights."""
        return dict(zip(self.description.config.extractions(), self.local_config.extractions(), strict=True))

    def outputs_rows(self, features: FrameSource, rows: np.ndarray, speakers: Speakers = None) -> Outputs:
        """The outputs for these rows of `features`, each the mean over its windows. Raises Diverged unless finite."""
        config, targets = self.description.config, self.description.targets
        if speakers is not None and len(speakers) != len(rows):
            raise ValueError(f"{len(rows)} clips need as many speakers, not {len(speakers)}")
        if not len(rows):
            return {task: np.empty((0, targets[task].outputs)) for task in config.tasks}
        sources = [features[extraction] for extraction in config.extractions()]
        network = self.network_for([source.width for source in sources]).to(features.device)
        names = None if speakers is None else np.asarray(speakers)
        with exact_arithmetic(features.device):
            return WindowReader(network, sources, features.device, rows, names).outputs()

    def network_for(self, widths: Sequence[int]) -> Network:
        if self.network is None:
            network = Network(self.local_config, self.description.targets, widths, pretrained=False)
            network.load_state_dict(self._weights)
            self.network = network.eval()
        return self.network
