"""What the cache is asked for."""

from typing import Literal

from speaker_trainers.config.audio import Alteration, AudioConfig
from speaker_trainers.config.section import Section

# What every layered encoder reads and gives each second. A config must know both without opening the encoder's files.
ENCODER_RATE, ENCODER_FRAME_RATE = 16_000, 50
# One row per clip: for each layer of an encoder, its mean and then its deviation over time.
ENCODER_STATISTICS = "encoder_statistics"
ENCODER_FRAMES = "encoder_frames"
# One row per clip.
ONNX_EMBEDDING = "onnx_embedding"
# One row per clip, which the corpus brings in place of audio.
PRECOMPUTED = "embedding"
# One number per clip: the seconds that preprocessing leaves of it.
DURATION = "duration"
FilterBanks = Literal["auto", "wespeaker", "3d_speaker"]


class Extraction(Section):
    """The costly part of one feature, and so one entry of the cache."""

    audio: AudioConfig
    kind: str
    mel_bins: int = 64
    encoder: str = ""
    # None is every layer, side by side. Otherwise the output of the layer `tuned_layers` below this one.
    layer: int | None = None
    tuned_layers: int = 0
    # With every layer: how many the encoder is cut to. 0 is all of them.
    depth: int = 0
    # How an ONNX encoder's filter banks are made, if it reads any.
    filter_banks: FilterBanks = "auto"
    alteration: Alteration | None = None

    @property
    def uses_encoder(self) -> bool:
        """Whether a layered encoder makes it, which may run on a GPU. All else is made where the audio is decoded."""
        return self.kind in (ENCODER_STATISTICS, ENCODER_FRAMES)

    @property
    def frames_per_second(self) -> int:
        """0 where a clip is one row, whatever its length."""
        if self.kind in (ENCODER_STATISTICS, ONNX_EMBEDDING, PRECOMPUTED, DURATION):
            return 0
        return ENCODER_FRAME_RATE if self.kind == ENCODER_FRAMES else 100
