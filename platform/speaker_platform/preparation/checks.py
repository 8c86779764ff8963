"""Which clips can be used, found without Ray and kept in the cache."""

from concurrent.futures import ThreadPoolExecutor

import pandas as pd

from speaker_platform.home import Home
from speaker_platform.machine import usable_cores
from speaker_platform.preparation.cache import ClipCache
from speaker_platform.preparation.head_files import HeadFiles
from speaker_trainers.features.extraction import origin_of


def check_audio(clips: pd.DataFrame, home: Home) -> pd.DataFrame:
    cache = ClipCache(clips, [], home, origin_of([], "float32"))
    with ThreadPoolExecutor(usable_cores()) as threads:
        list(threads.map(lambda batch: batch.run(HeadFiles()), cache.missing_batches()))
    return cache.checks()
