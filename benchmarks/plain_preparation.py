"""Baselines for preparation. Usage: plain_preparation.py spectral|encoder MANIFEST.csv OUT.npy"""

import sys

import numpy as np
import pandas as pd


def spectral(paths):
    from plain import extract_features

    return np.concatenate(extract_features(paths))


def encoder(paths):
    """Clip by clip through transformers, which pads each to Whisper's 30 seconds."""
    import soundfile
    import torch
    from transformers import WhisperFeatureExtractor, WhisperModel

    device = "cuda" if torch.cuda.is_available() else "cpu"
    extractor = WhisperFeatureExtractor.from_pretrained("openai/whisper-tiny")
    model = WhisperModel.from_pretrained("openai/whisper-tiny").encoder.to(device).eval()
    rows = []
    for path in paths:
        samples, rate = soundfile.read(path, dtype="float32")
        inputs = extractor(samples, sampling_rate=rate, return_tensors="pt").input_features.to(device)
        with torch.inference_mode():
            layers = torch.cat(model(inputs, output_hidden_states=True).hidden_states)[:, : len(samples) // 320]
        rows.append(torch.cat([layers.mean(dim=1), layers.std(dim=1)]).flatten().cpu().numpy())
    return np.stack(rows)


if __name__ == "__main__":
    np.save(sys.argv[3], {"spectral": spectral, "encoder": encoder}[sys.argv[1]](pd.read_csv(sys.argv[2])["path"]))
