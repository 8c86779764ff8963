"""Pretrained speech encoders, taken apart so that any span of their layers runs on clips of any length.

Each family has a module here, and a line in `features/encoder_files.py`, which must do without torch.
"""

import importlib

from speaker_trainers.features.encoder_files import EncoderFiles
from speaker_trainers.features.encoders.encoder import Encoder


def open_encoder(files: EncoderFiles) -> Encoder:
    module, _, name = files.family.implementation.partition(":")
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)(files)
