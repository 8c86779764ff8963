"""An exported model in use."""

import logging
import shutil
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path

from speaker_platform.corpora.text import printable
from speaker_platform.errors import PlatformError
from speaker_platform.files import require_real_file
from speaker_platform.home import Home
from speaker_platform.prediction.answering import LoadedModel, results_of, what_to_work_out
from speaker_platform.prediction.inputs import Clip
from speaker_trainers.inference.exported import ExportedModel, usual_threads
from speaker_trainers.inference.formats import UnreadableModel
from speaker_trainers.inference.recordings import RecordingResult, Wanted, predict_recordings
from speaker_trainers.inference.rows import Row


class Model(LoadedModel):
    """A file that `platform export` wrote, loaded and ready to predict."""

    def __init__(self, file: str | Path, *, threads: int | None = None) -> None:
        path = Path(file).expanduser()
        require_real_file(path)
        try:
            self.exported = ExportedModel(path, threads or usual_threads())
        except UnreadableModel as error:
            raise PlatformError(printable(f"{path} {error}")) from error
        # Audio inside a Parquet file is unpacked here, since a machine with only the runtime has no home to keep.
        scratch = tempfile.mkdtemp(prefix="speaker-runtime-")
        weakref.finalize(self, shutil.rmtree, scratch, ignore_errors=True)
        super().__init__(str(path), self.exported.ensemble, self.exported.metadata["card"], Home(Path(scratch)))

    @property
    def score_warning(self) -> str:
        """What the platform knew to be wrong with the model's scores when it was exported. Usually empty."""
        return printable(self.exported.metadata.get("score_warning", ""))

    def predict(
        self,
        paths: str | Path | Sequence[str | Path],
        *,
        per_speaker: bool = False,
        segments: bool = False,
        mix_channels: bool = False,
    ) -> list[Row]:
        """A row per file, speaker or segment of speech, as `--json` prints it. `paths` are files, folders or tables.

        Channels that hold different people get a row each, unless `mix_channels`. A row with an `error` has no
        prediction, and one with `warnings` should not be relied on. `table` makes a DataFrame of the rows.
        """
        wanted = what_to_work_out(per_speaker=per_speaker, segments=segments, mix_channels=mix_channels)
        inputs = self.find_inputs([paths] if isinstance(paths, str | Path) else list(paths), per_speaker=per_speaker)
        return self.rows_of(inputs, wanted, per_speaker=per_speaker)

    def predict_clips(self, clips: Sequence[Clip], wanted: Wanted | None = None) -> list[RecordingResult]:
        return results_of(clips, lambda recordings: predict_recordings(self.exported, recordings, wanted))


def load(file: str | Path, *, threads: int | None = None) -> Model:
    """Loads an exported model, to run on `threads` threads: by default one for each core, and at most four."""
    model = Model(file, threads=threads)
    for warning in filter(None, [model.score_warning, model.answers.baseline_warning]):
        logging.getLogger(__name__).warning(warning)
    return model
