"""The names that other tools and corpora give to the platform's columns."""

from collections.abc import Sequence

from speaker_platform.corpora.tables import Aliases

_NEMO_PATHS = ("audio_filepath", "audio_filename")
_SPEECHBRAIN_PATHS = ("wav", "wav_file")
_SPEAKERS = [
    *("speaker_id", "speakerid", "spk", "spk_id", "client_id", "spkid", "spkr", "spkr_id", "speaker_name"),
    *("actor_id", "actorid", "reader_id", "subject_id", "participant_id", "talker", "talker_id"),
]
_LABELS = {"gender": ["sex"], "age": ["age_years"], "age_group": ["agegroup"], "height_cm": ["heightcm", "height"]}

# A column of precomputed embeddings, as .npy paths or as arrays. It gives the clips if no column names audio.
EMBEDDING_NAMES = (
    *("embedding", "embeddings", "embedding_path", "embedding_file", "speaker_embedding", "speaker_embeddings", "emb"),
    *("xvector", "x_vector", "ivector", "i_vector", "dvector", "d_vector", "npy", "npy_path"),
)

CLIP_ALIASES: Aliases = {
    "path": [
        *("file", "filename", "file_name", "filepath", "file_path", "audio_path", "audio_file", "audio", "wav"),
        *(*_NEMO_PATHS, "audio_file_name", "audio_file_path", "wav_file", "wav_path", "wav_filename"),
        *EMBEDDING_NAMES,
    ],
    "speaker": _SPEAKERS,
    "channel": ["channel_selector"],
    **_LABELS,
}
# In a table with a row per speaker, a bare ID can only be the speaker's.
SPEAKER_ALIASES: Aliases = {"speaker": [*_SPEAKERS, "id", "reader", "actor", "subject", "participant"], **_LABELS}


def is_nemo(header: Sequence[str]) -> bool:
    return any(name in header for name in _NEMO_PATHS)


def is_speechbrain(header: Sequence[str]) -> bool:
    return "id" in header and any(name in header for name in _SPEECHBRAIN_PATHS)
