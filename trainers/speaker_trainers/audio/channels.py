"""Several channels to one, without losing the speech in them."""

import numpy as np

# Hum lies below this band and most hiss above it, so neither hides what the speech does.
_SPEECH_HZ = (200, 4000)
_FRAME_SECONDS = 0.02
_FRAMES_EXAMINED = 32
# Unrelated channels keep all of their power when added, and equal ones gain.
_LEAST_POWER_KEPT = 0.5
_SECONDS_TO_CHANGE = 1.0
# Two channels share a frequency where adding them could gain or lose this much of their power there.
_LEAST_POWER_SHARED = 0.5
# Microphones that stand apart are out of phase at some of the frequencies that they share, but not at most.
_OPPOSITE_PHASE = np.radians(150)
_LEAST_SHARE_OPPOSITE = 2 / 3
_FEWEST_OPPOSITE = 4


class Mixer:
    """Mixes down the consecutive blocks of one recording.

    It takes the mean of the channels, unless they cancel each other, as they do when one was wired the wrong way
    round. They then carry the same sound, and the mean is of those that do not cancel.
    """

    def __init__(self, rate: int) -> None:
        self._rate = rate
        self._channels = 0
        self._kept: list[int] = []

    def mix(self, block: np.ndarray) -> np.ndarray:
        """From [frames, channels]."""
        if block.shape[1] == 1:
            return block[:, 0]
        # Samples that are not finite are refused later, by name.
        with np.errstate(all="ignore"):
            return self._mix_several(block)

    def _mix_several(self, block: np.ndarray) -> np.ndarray:
        frames, channels = block.shape
        if channels != self._channels or frames >= _SECONDS_TO_CHANGE * self._rate:
            self._channels, self._kept = channels, self._choose(block)
        first, *others = self._kept
        if not others:
            return block[:, first]
        # Several times as fast as `mean` along so short an axis.
        total = block[:, first] + block[:, others[0]]
        for channel in others[1:]:
            total += block[:, channel]
        total /= len(self._kept)
        return total

    def _choose(self, block: np.ndarray) -> list[int]:
        spectra = _speech_spectra(block, self._rate)
        powers = np.square(np.abs(spectra)).sum(axis=(0, 2))
        if np.square(np.abs(spectra.sum(axis=1))).sum() < _LEAST_POWER_KEPT * powers.sum():
            # The first strong one: the very strongest could change from block to block, and the sign with it.
            return [int(np.argmax(powers >= powers.max() / 2))]
        # Turning a channel over instead of leaving it out would erase the speech if only a noise was inverted.
        inverted, kept = _inverted_pairs(spectra), list[int]()
        for channel in range(block.shape[1]):
            if not inverted[channel, kept].any():
                kept.append(channel)
        return kept


def _inverted_pairs(spectra: np.ndarray) -> np.ndarray:
    """[channels, channels]. Frequencies are counted, not weighed, so a loud tone or noise cannot hide the speech."""
    by_frequency = spectra.transpose(2, 1, 0)
    cross = by_frequency @ by_frequency.conj().transpose(0, 2, 1)
    powers = np.diagonal(cross, axis1=1, axis2=2).real
    shared = 2 * np.abs(cross) > _LEAST_POWER_SHARED * (powers[:, :, None] + powers[:, None, :])
    opposite = (shared & (np.abs(np.angle(cross)) > _OPPOSITE_PHASE)).sum(axis=0)
    return np.asarray(opposite >= np.maximum(_LEAST_SHARE_OPPOSITE * shared.sum(axis=0), _FEWEST_OPPOSITE))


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
