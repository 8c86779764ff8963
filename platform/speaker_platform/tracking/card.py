"""The model card: facts that travel with a registered model, as JSON for programs and as Markdown for people."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import BaseModel, ValidationError

from speaker_platform.errors import PlatformError
from speaker_platform.record import events
from speaker_platform.record.folder import SearchFolder
from speaker_platform.record.naming import describe
from speaker_platform.record.state import SearchRecord
from speaker_platform.reports import score_tables
from speaker_platform.reports.rendering import format_with_unit, render
from speaker_platform.reports.scores import headline_metric, score_table
from speaker_trainers.config import TrialConfig
from speaker_trainers.config.references import file_of, is_function, references_in
from speaker_trainers.inference.ensemble import CARD_FILE, Ensemble, baseline_warning, unproven_tasks
from speaker_trainers.tasks.objective import CLASSIFICATION_METRICS, REGRESSION_METRICS
from speaker_trainers.tasks.targets import Target

CARD_TEXT_FILE = "MODEL_CARD.md"
# What MLflow's tables hold, and how a description ends that had to be cut to it.
_LONGEST_DESCRIPTION = 5000
_THE_REST = f"\nThe rest is in the model's {CARD_TEXT_FILE}."
# As each one's page on Hugging Face states it.
_LICENCES = {
    **dict.fromkeys((f"openai/whisper-{size}" for size in ("tiny", "base", "small")), "Apache-2.0"),
    **dict.fromkeys(("facebook/wav2vec2-base-960h", "timm/resnet50.a1_in1k"), "Apache-2.0"),
    **dict.fromkeys(("timm/mobilenetv2_100.ra_in1k", "timm/efficientnet_b0.ra_in1k"), "Apache-2.0"),
    **dict.fromkeys(("timm/resnet18.tv_in1k", "timm/vgg16.tv_in1k"), "BSD-3-Clause"),
}


class AdaptedTo(BaseModel):
    """One use of `platform adapt` in a model's history."""

    # The model as it was.
    model: str
    corpus: str
    synthetic: bool
    speakers: int
    clips: int
    unlabelled_clips: int
    protocol: str
    # For each task that was adapted, how it compares with the model as it was.
    verdicts: dict[str, str]


class ModelCard(BaseModel):
    """What a registered model learned from, how it scored, and what it holds."""

    name: str
    search: str
    corpus: str
    data: events.Prepared
    protocol: str
    refitted: bool
    training_speakers: int
    networks: list[str]
    # Empty for a number, which has a range instead.
    classes: dict[str, list[str]]
    ranges: dict[str, tuple[float, float]]
    # If it had been scored on test speakers when it was registered, `scores` are those; otherwise held-out ones.
    tested: bool
    scores: dict[str, dict[str, Any]]
    # The licence of each pretrained network that it holds.
    pretrained: dict[str, str]
    versions: dict[str, str]
    # On the held-out speakers that chose it. Empty for a model that did not learn from views.
    conditions: list[events.ConditionScores] = []
    # Oldest first. The `scores` of the last one's tasks are cross-validated on its speakers.
    adaptations: list[AdaptedTo] = []
    # As in the ensemble: 0 for a model that reads audio.
    embedding_width: int = 0
    # The user's own Python files, which run when it is loaded.
    code: list[str] = []

    @classmethod
    def of(cls, folder: SearchFolder, record: SearchRecord, model: events.Chosen, ensemble: Ensemble) -> "ModelCard":
        assert record.prepared
        test, targets = record.test_of(model.model), ensemble.targets
        configs = {member.trial: record.trials[member.trial].start.config for member in model.members}
        typed = [TrialConfig.model_validate(config) for config in configs.values()]
        sources = {config.features.encoder for config in typed if config.features.kind == "encoder"}
        sources |= {config.model.imagenet_weights for config in typed if config.model.reads_images}
        references = [each for config in configs.values() for each in references_in(config)]
        return cls(
            name=record.settings.model_name,
            search=record.name,
            corpus=record.settings.corpus["name"],
            data=record.prepared,
            protocol=model.protocol,
            refitted=model.refitted,
            training_speakers=model.training_speakers,
            networks=[f"trial {trial}: {describe(config)}" for trial, config in sorted(configs.items())],
            classes={task: list(target.classes) for task, target in targets.items()},
            ranges={task: (each.lowest, each.highest) for task, each in targets.items() if not each.classes},
            tested=test is not None,
            scores=test.scores if test else _held_out_scores(folder, model, targets),
            pretrained=dict(map(_licensed, sorted(sources))),
            versions=record.created.versions,
            embedding_width=ensemble.embedding_width,
            code=sorted({Path(file_of(each)).name for each in references if is_function(each)}),
            conditions=model.conditions,
        )

    @classmethod
    def beside(cls, ensemble_folder: Path) -> "ModelCard":
        try:
            return cls.model_validate_json((ensemble_folder / CARD_FILE).read_bytes())
        except (OSError, ValidationError) as error:
            raise PlatformError(f"the model's {CARD_FILE} is missing or damaged; register it again") from error

    @property
    def tasks(self) -> list[str]:
        return list(self.classes)

    @property
    def synthetic(self) -> bool:
        return self.data.synthetic or any(each.synthetic for each in self.adaptations)

    @property
    def adapted_scores(self) -> dict[str, dict[str, Any]]:
        """Of the tasks that the last adaptation changed."""
        return {task: self.scores[task] for task in self.adaptations[-1].verdicts}

    @property
    def unproven_tasks(self) -> list[str]:
        """Those where it is not shown to beat a guess made without audio: in format 1, all if it was not tested."""
        return unproven_tasks(self.scores)

    @property
    def baseline_warning(self) -> str:
        return baseline_warning(self.unproven_tasks)

    @property
    def measured_on(self) -> str:
        voices = ", with synthetic voices" if self.synthetic else ""
        if self.adaptations:
            last = self.adaptations[-1]
            others = [task for task in self.tasks if task not in last.verdicts]
            rest = f" (for {', '.join(others)}, as for {last.model})" if others else ""
            speakers = f"the {last.speakers:,} speakers of {last.corpus} that it was adapted to"
            return f"{speakers}, by {last.protocol}{voices}{rest}"
        if not self.tested:
            return f"the speakers of {self.name} that chose the model, by {self.protocol}{voices}"
        speakers = "unseen speakers" if self.data.unseen_speakers else "speakers that training has SEEN"
        return f"the test split of {self.name}: {speakers}{voices}"

    @property
    def headlines(self) -> dict[str, str]:
        """Each task's main score with its unit, by the metric's name."""
        metrics = {task: headline_metric(scores) for task, scores in self.scores.items()}
        return {
            f"{task}_{metric}": format_with_unit(f"{task}_{metric}", self.scores[task][metric])
            for task, metric in metrics.items()
        }

    def markdown(self) -> str:
        """The card as a file in the model's folder."""
        return self._render("MODEL", plain_tables=False)

    def description(self, version: str) -> str:
        """The card as the description of a registered version.

        MLflow's list of versions shows the first 32 characters of it, and its pages draw no space between table cells.
        """
        scores = ", ".join(f"{name.rpartition('_')[0]} {score}" for name, score in self.headlines.items())
        kind = f"An ensemble of {len(self.networks)} trials" if len(self.networks) > 1 else "From one trial"
        summary = f"{'Test' if self.tested else 'Untested'}: {scores}. {kind}."
        if self.adaptations:
            summary = f"Adapted: {scores}. From {self.adaptations[-1].model}."
        text = self._render(f"models:/{self.name}/{version}", plain_tables=True, summary=summary)
        if len(text) <= _LONGEST_DESCRIPTION:
            return text
        whole_sections = text[: _LONGEST_DESCRIPTION - len(_THE_REST)].rpartition("\n#")[0]
        return whole_sections + _THE_REST

    def _render(self, model: str, *, plain_tables: bool, summary: str = "") -> str:
        return render(
            "model_card.md", card=self, tables=score_tables, model=model, plain_tables=plain_tables, summary=summary
        )


def _held_out_scores(
    folder: SearchFolder, model: events.Chosen, targets: Mapping[str, Target]
) -> dict[str, dict[str, Any]]:
    scored = score_table(pd.read_parquet(folder.predictions(model.model, "held-out")), targets)
    kept = (*REGRESSION_METRICS, *CLASSIFICATION_METRICS, "beats_baseline")
    return {task: {name: scores[name] for name in kept if name in scores} for task, scores in scored.items()}


def _licensed(source: str) -> tuple[str, str]:
    """A folder goes by its last name only, since a card is passed on."""
    name = Path(source).name if source.startswith(("/", ".", "~")) else source
    return name, _LICENCES.get(name.partition("@")[0], "not recorded here; see its source before passing the model on")
