"""The stored model format: a folder with `model.json` and safetensors weights. No pickle, and no torch to write it."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from speaker_trainers.config import TrialConfig
from speaker_trainers.config.references import references_in
from speaker_trainers.features.encoder_files import EncoderFiles
from speaker_trainers.features.origin import FeatureOrigin
from speaker_trainers.inference.ensemble import ENSEMBLE_FILE, Ensemble
from speaker_trainers.inference.formats import MODEL_FORMAT, read_versioned
from speaker_trainers.parts.files import PARTS_FOLDER, files_of
from speaker_trainers.tasks.targets import Target

DESCRIPTION_FILE = "model.json"
WEIGHTS_FILE = "weights.safetensors"


class ModelDescription(BaseModel):
    """One network of a stored model, as its `model.json`: all that is needed to rebuild it around its weights."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    format: int = MODEL_FORMAT
    config: TrialConfig
    targets: dict[str, Target]
    # Where a frozen encoder's weights lie, from the model's folder. Set by `save`.
    encoder_folder: str = ""
    # What made the features that it was trained on. Format 1 does not say.
    feature_origin: FeatureOrigin | None = None

    def save(self, folder: Path, weights: bytes, encoder_folder: str = "encoder", source: Path | None = None) -> None:
        """Models with the same extractions can be given one `encoder_folder`, which is then written once.

        It is copied from the folder `source`, if one is given in place of the config's encoder.
        """
        folder.mkdir(parents=True, exist_ok=True)
        (folder / WEIGHTS_FILE).write_bytes(weights)
        stored = self
        for extraction in (each for each in self.config.extractions() if each.uses_encoder):
            if not (folder / encoder_folder).exists():
                EncoderFiles(str(source or extraction.encoder)).copy_for(extraction, folder / encoder_folder)
            stored = self.model_copy(update={"encoder_folder": encoder_folder})
        (folder / DESCRIPTION_FILE).write_text(stored.model_dump_json(indent=1), encoding="utf-8")

    @classmethod
    def load(cls, folder: Path) -> "ModelDescription":
        return read_versioned(cls, folder / DESCRIPTION_FILE)


def save_ensemble(
    ensemble: Ensemble,
    folder: Path,
    members: Iterable[tuple[ModelDescription, bytes]],
    sources: Sequence[Path | None] = (),
) -> None:
    """`members` are each one's description and weights, in the order of the ensemble's `shares`.

    `sources` says where each one's encoder is, if the members come from another model and not from a search.
    """
    encoders: dict[object, int] = {}
    references: list[str] = []
    for number, (description, weights) in enumerate(members):
        encoder = encoders.setdefault(description.config.extractions(), len(encoders))
        source = sources[number] if sources else None
        description.save(Ensemble.member_folder(folder, number), weights, f"../encoder-{encoder}", source)
        references += references_in(description.config.model_dump())
    if references:
        files_of(references).save(folder / PARTS_FOLDER)
    (folder / ENSEMBLE_FILE).write_text(ensemble.model_dump_json(indent=1), encoding="utf-8")
