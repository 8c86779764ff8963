"""Which clips can be used, found without Ray and kept in the cache."""

import os
from concurrent.futures import ThreadPoolExecutor

import pandas as pd

from speaker_platform.home import Home
from speaker_platform.preparation.cache import ClipCache
from speaker_platform.preparation.head_files import HeadFiles


def check_audio(clips: pd.DataFrame, home: Home) -> pd.DataFrame:
    cache = ClipCache(clips, [], home)
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        list(threads.map(lambda batch: batch.run(HeadFiles()), cache.missing_batches()))
    return cache.checks()
