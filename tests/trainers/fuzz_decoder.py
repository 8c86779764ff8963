"""Decodes damaged copies of valid files: `python -m trainers.fuzz_decoder FIRST_CASE CASES SECONDS`, in `tests`.

Each case is seeded by its number, which is printed before it runs. Anything but audio or UnusableAudio ends the run.
"""

import faulthandler
import random
import resource
import sys
import time
import warnings

import numpy as np

from speaker_trainers.audio.decoding import UnusableAudio, decode
from trainers.audio_files import FFMPEG_KINDS, by_ffmpeg, by_sndfile, rate_for, sweep

MOST_BYTES = 2 << 30
SECONDS_PER_CASE = 30
_EXTREMES = [0, 1, 0x7F, 0x80, 0xFFFF, 0x7FFFFFFF, 0x80000000, 0xFFFFFFFF]
_SNDFILE_KINDS = [
    *(("WAV", subtype) for subtype in ("PCM_16", "FLOAT", "GSM610", "G721_32", "NMS_ADPCM_24", "IMA_ADPCM")),
    *((kind, None) for kind in ("WAVEX", "RF64", "NIST", "FLAC", "OGG", "AIFF", "SVX")),
]


def valid_files():
    files = [by_sndfile(sweep(2, 8_000), kind, 8_000, subtype) for kind, subtype in _SNDFILE_KINDS]
    for container, codec, piped in FFMPEG_KINDS:
        files.append(by_ffmpeg(sweep(2, rate_for(codec)), container, codec, rate_for(codec), piped=piped))
    stereo = np.column_stack([sweep(), -sweep()])
    return [*files, by_sndfile(stereo, subtype="FLOAT"), by_ffmpeg(stereo, "mp3", "libmp3lame")]


def mutated(files, chance):
    content = bytearray(chance.choice(files))
    for _ in range(chance.choice([1, 1, 2, 4, 16])):
        # Headers and trailers decide the most.
        reach = min(len(content), chance.choice([64, 64, 256, 1024, len(content)]))
        place = chance.randrange(reach + 1)
        if chance.random() < 0.15:
            place = len(content) - place
        match chance.choice(["byte", "byte", "byte", "number", "number", "cut", "drop", "repeat", "splice"]):
            case "byte":
                content[place : place + 1] = chance.randbytes(1)
            case "number":
                content[place : place + 4] = chance.choice(_EXTREMES).to_bytes(4, chance.choice(["little", "big"]))
            case "cut":
                del content[place:]
            case "drop":
                del content[place : place + chance.randrange(1, 200)]
            case "repeat":
                content[place:place] = content[place : place + chance.randrange(1, 2000)]
            case "splice":
                content[place:] = chance.choice(files)[chance.choice([0, place]) :]
    return bytes(content)


def main(first, cases, seconds):
    files, began = valid_files(), time.monotonic()
    warnings.simplefilter("error")
    faulthandler.enable()
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_AS, (MOST_BYTES, MOST_BYTES))
    for case in range(first, first + cases):
        if time.monotonic() - began > seconds:
            break
        chance = random.Random(case)
        content = mutated(files, chance)
        start, end = chance.choice([(None, None), (None, None), (0.3, 0.9), (1.2, None), (70, 71)])
        print(case, end=" ", flush=True)
        faulthandler.dump_traceback_later(SECONDS_PER_CASE, exit=True)
        try:
            audio = decode(content, start=start, end=end)
        except UnusableAudio as reason:
            print(reason)
        else:
            assert audio.samples.dtype == np.float32 and np.isfinite(audio.samples).all()
            print("decoded")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
