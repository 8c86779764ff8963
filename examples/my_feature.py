"""Three measures of voice quality for every 10 ms, in NumPy."""

import numpy as np


def voice_quality(samples, rate):
    """Takes mono float32 samples. Returns [frames, 3]: spectral tilt, spectral flatness and the cepstral peak."""
    window, hop = round(0.04 * rate), round(0.01 * rate)
    padded = np.pad(samples, window // 2)
    frames = np.lib.stride_tricks.sliding_window_view(padded, window)[::hop] * np.hanning(window)
    power = np.abs(np.fft.rfft(frames)) ** 2 + 1e-10
    is_low = np.fft.rfftfreq(window, 1 / rate) < 1000

    tilt = np.log(power[:, is_low].sum(axis=1) / power[:, ~is_low].sum(axis=1))
    flatness = np.log(power).mean(axis=1) - np.log(power.mean(axis=1))
    # A clear voice has a peak at its pitch period, here from 400 down to 60 Hz. A breathy one has little.
    cepstrum = np.fft.irfft(np.log(power))[:, rate // 400 : rate // 60]
    return np.stack([tilt, flatness, cepstrum.max(axis=1) - cepstrum.mean(axis=1)], axis=1)
