"""Several channels to one, without losing the speech in them."""

import numpy as np

# Hum lies below this band and most hiss above it, so neither hides what the speech does.
_SPEECH_HZ = (200, 4000)
_FRAME_SECONDS = 0.02
_FRAMES_EXAMINED = 32
# Unrelated channels keep all of their power when added, and equal ones gain.
_LEAST_POWER_KEPT = 0.5
_SECONDS_TO_CHANGE = 1.0


class Mixer:
    """Mixes down the consecutive blocks of one recording.

    It takes the mean of the channels, unless they cancel each other, as they do when one was wired the wrong way
    round. They then carry the same sound, and one of them is taken.
    """

    def __init__(self, rate: int) -> None:
        self._rate = rate
        self._has_chosen = False
        # None for the mean.
        self._channel: int | None = None

    def mix(self, block: np.ndarray) -> np.ndarray:
        """From [frames, channels]."""
        if block.shape[1] == 1:
            return block[:, 0]
        # Samples that are not finite are refused later, by name.
        with np.errstate(all="ignore"):
            return self._mix_several(block)

    def _mix_several(self, block: np.ndarray) -> np.ndarray:
        frames, channels = block.shape
        if not self._has_chosen or frames >= _SECONDS_TO_CHANGE * self._rate:
            self._has_chosen, self._channel = True, self._choose(block)
        if self._channel is not None and self._channel < channels:
            return block[:, self._channel]
        # Several times as fast as `mean` along so short an axis.
        total = block[:, 0] + block[:, 1]
        for channel in range(2, channels):
            total += block[:, channel]
        total /= channels
        return total

    def _choose(self, block: np.ndarray) -> int | None:
        spectra = _speech_spectra(block, self._rate)
        powers = np.square(np.abs(spectra)).sum(axis=(0, 2))
        if np.square(np.abs(spectra.sum(axis=1))).sum() >= _LEAST_POWER_KEPT * powers.sum():
            return None
        # The first strong one: the very strongest could change from block to block, and the sign with it.
        return int(np.argmax(powers >= powers.max() / 2))


def _speech_spectra(block: np.ndarray, rate: int) -> np.ndarray:
    """[frames, channels, frequencies], of the loudest frames."""
    width = min(round(_FRAME_SECONDS * rate), len(block))
    frames = block[: len(block) // width * width].reshape(-1, width, block.shape[1])
    # A few samples of each frame tell well enough where a short remark lies in a long pause.
    glimpses = frames[:, :: width // 8 + 1]
    loudest = np.argsort(glimpses.var(axis=1).sum(axis=1))[-_FRAMES_EXAMINED:]
    spectra = np.fft.rfft(frames[loudest].transpose(0, 2, 1) * np.hanning(width).astype(np.float32))
    low, high = (round(hertz * width / rate) for hertz in _SPEECH_HZ)
    return spectra[:, :, low:high]
