"""Folders with randomly initialised weights, laid out as the published ones are."""

import pytest
import torch

from speaker_trainers.features.pretrained import WeightsUnavailable, fetch

ENCODER_FAMILIES = ("whisper", "wav2vec2", "wavlm", "hubert")
ENCODER_LAYERS, ENCODER_WIDTH = 3, 16


def tiny_encoder(folder, family, *, seed=0):
    """Saves a whole model, with its decoder or its CTC head, and returns it."""
    import transformers

    transformers.logging.disable_progress_bar()
    torch.manual_seed(seed)
    if family == "whisper":
        sizes = {"layers": ENCODER_LAYERS, "attention_heads": 2, "ffn_dim": 32}
        sizes = {f"{half}_{name}": size for half in ("encoder", "decoder") for name, size in sizes.items()}
        tokens = {f"{name}_token_id": 0 for name in ("pad", "bos", "eos", "decoder_start")}
        config = transformers.WhisperConfig(d_model=ENCODER_WIDTH, vocab_size=8, init_std=0.2, **sizes, **tokens)
        model = transformers.WhisperForConditionalGeneration(config)
    else:
        config = transformers.AutoConfig.for_model(
            family,
            hidden_size=ENCODER_WIDTH,
            num_hidden_layers=ENCODER_LAYERS,
            num_attention_heads=2,
            intermediate_size=32,
            conv_dim=[8] * 7,
            num_conv_pos_embeddings=8,
            num_conv_pos_embedding_groups=2,
            initializer_range=0.2,
            # As in the large models, so that both layouts are covered.
            do_stable_layer_norm=family == "hubert",
        )
        model = transformers.AutoModelForCTC.from_config(config)
    model.save_pretrained(folder)
    return model.eval()


def published(name):
    """The name, once its weights are here. Skips the test if they cannot be had."""
    try:
        fetch(name)
    except WeightsUnavailable as error:
        pytest.skip(str(error))
    return name
