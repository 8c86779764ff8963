"""Baselines for preparation. Usage: plain_preparation.py spectral|encoder MANIFEST.csv OUT.npy [WHISPER_FOLDER]"""

import sys

import numpy as np
import pandas as pd


def spectral(paths):
    from plain import extract_features

    return np.concatenate(extract_features(paths))


def encoder(paths, folder):
    """Clip by clip through transformers, with the product's precision and, like it, without padding."""
    import soundfile
    import torch
    from transformers import WhisperFeatureExtractor, WhisperModel

    from speaker_trainers.devices.arithmetic import fastest_precision

    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    precision, extractor = getattr(torch, fastest_precision(device)), WhisperFeatureExtractor()
    model = WhisperModel.from_pretrained(folder, dtype=precision).encoder.to(device).eval()
    # Its plan for each new length would cost more than the attention.
    torch.backends.cuda.enable_cudnn_sdp(False)
    rows = []
    for path in paths:
        samples, rate = soundfile.read(path, dtype="float32")
        samples = samples[: len(samples) // 320 * 320]
        inputs = extractor(samples, sampling_rate=rate, padding="longest", return_tensors="pt").input_features
        # The encoder insists on 30 seconds, unless it is told that it has fewer positions.
        model.config.max_source_positions = model.embed_positions.num_embeddings = len(samples) // 320
        with torch.inference_mode():
            layers = torch.cat(model(inputs.to(device, precision), output_hidden_states=True).hidden_states).float()
        rows.append(torch.cat([layers.mean(dim=1), layers.std(dim=1)]).flatten().cpu().numpy())
    return np.stack(rows)


if __name__ == "__main__":
    kind, manifest, out, *more = sys.argv[1:]
    np.save(out, {"spectral": spectral, "encoder": encoder}[kind](pd.read_csv(manifest)["path"], *more))
