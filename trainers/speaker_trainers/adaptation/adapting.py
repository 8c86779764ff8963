"""Adapts every labelled task of a model, recalibrates it, and writes the result as an ordinary model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

from speaker_trainers.adaptation.examples import ROWS_PER_CLIP, SHORT_VIEW, ExampleMaker, Examples
from speaker_trainers.adaptation.heads import CORRECTION, FRESH, TRUSTS, Head, TaskAdapter, head_shares, kernel_of
from speaker_trainers.config import TaskConfig
from speaker_trainers.inference.calibration import CLEAN_COVERAGE, calibrate, with_lengths
from speaker_trainers.inference.description import ModelDescription, save_ensemble
from speaker_trainers.inference.ensemble import Ensemble, Outputs
from speaker_trainers.inference.familiarity import Familiarity
from speaker_trainers.inference.formats import MODEL_FORMAT
from speaker_trainers.models.moments import divisor


class Adaptation:
    """A model fitted to new speakers.

    `truth` has each task's encoded labels, and `speakers` a number, for the first clips of `examples`. Any clips after
    those are unlabelled, and get pseudo-labels. Tasks that are not in `truth` stay as they were.
    """

    def __init__(
        self,
        maker: ExampleMaker,
        examples: Examples,
        truth: Mapping[str, np.ndarray],
        speakers: np.ndarray,
        trusts: Sequence[float] = TRUSTS,
    ) -> None:
        self._maker, self._examples, self._truth, self._speakers = maker, examples, truth, speakers
        self._old = maker.profiler.ensemble
        self._labelled_rows = len(speakers) * ROWS_PER_CLIP
        self.unlabelled_clips = len(examples.inputs) // ROWS_PER_CLIP - len(speakers)
        self._has_unlabelled = self.unlabelled_clips > 0
        # It reads no label, so one standardisation serves every fold.
        labelled_inputs = torch.from_numpy(examples.inputs[: self._labelled_rows])
        self._mean, self._deviation = labelled_inputs.mean(dim=0), divisor(labelled_inputs.var(dim=0))
        self._standard = (examples.inputs - self._mean.numpy()) / self._deviation.numpy()
        kernel = kernel_of(self._standard)
        self._adapters = {
            task: TaskAdapter(kernel, self._old.targets[task], examples.before[task], labels, speakers)
            for task, labels in truth.items()
        }
        self.tasks = {
            task: adapter.fit(adapter.labelled, pseudo_labels=self._has_unlabelled, trusts=trusts)
            for task, adapter in self._adapters.items()
        }
        self._held_out = self._cross_validate(pseudo_labels=self._has_unlabelled, trusts=trusts)
        self.calibration = {task: self._calibration_of(task) for task in truth}

    @property
    def speech_seconds(self) -> np.ndarray:
        """Of each labelled clip."""
        return self._of_clips(self._examples.speech_seconds)

    def held_out_outputs(self) -> dict[str, Outputs]:
        """For the labelled clips, outputs from models that never learned their speakers.

        `before` is the old model, `adapted` the new one, and `new_speakers_alone` the fresh heads by themselves. With
        unlabelled clips, there is also `without_unlabelled`.
        """
        by_model = {
            "before": {task: self._examples.before[task] for task in self.tasks},
            "new_speakers_alone": self._cross_validate(pseudo_labels=False, trusts=[0.0]),
        }
        if self._has_unlabelled:
            by_model["without_unlabelled"] = self._cross_validate(pseudo_labels=False, trusts=TRUSTS)
        by_model["adapted"] = self._held_out
        return {
            name: {task: self._of_clips(rows) for task, rows in outputs.items()} for name, outputs in by_model.items()
        }

    def fitted_outputs(self) -> Outputs:
        """What the saved model must give for the labelled clips."""
        rows = self._of_clips(np.arange(self._labelled_rows))
        return {task: adapter.outputs(self.tasks[task], rows) for task, adapter in self._adapters.items()}

    def save(self, folder: Path, *, synthetic_speakers: bool) -> Ensemble:
        """The fresh heads are the first member. Of the old members, those that keep a share follow."""
        members, shares, encoders = [], [], []
        for name in (FRESH, CORRECTION):
            heads = {task: each.heads[name] for task, each in self.tasks.items() if name in each.heads}
            own = {task: share for task in heads if (share := head_shares(self.tasks[task].trust)[name])}
            # A new familiarity reads the first member's features, so that one stays even without a share.
            if own or name == FRESH:
                members.append(self._member(heads))
                shares.append(own)
                encoders.append(self._maker.encoder)
        trust = dict.fromkeys(self._old.targets, 1.0) | {task: each.trust for task, each in self.tasks.items()}
        # A task that stays as it was is still only right for the old speech, so that is what must count as familiar.
        keeps_familiarity = len(self.tasks) < len(self._old.targets)
        old_familiarity = self._maker.profiler.familiarity if keeps_familiarity else None
        familiarity = None if keeps_familiarity else self._familiarity()
        for number, member in enumerate(self._maker.profiler.model.members):
            own = {task: share * trust[task] for task, share in self._old.shares[number].items() if trust[task]}
            is_read_by_familiarity = False
            if old_familiarity and old_familiarity.member == number:
                familiarity, is_read_by_familiarity = replace(old_familiarity, member=len(members)), True
            if own or is_read_by_familiarity:
                members.append((member.description, member.weights))
                shares.append(own)
                encoders.append(member.encoder)
        changes = {
            "format": MODEL_FORMAT,
            "targets": self._old.targets | {task: each.target for task, each in self.tasks.items()},
            "shares": shares,
            "synthetic": self._old.synthetic or synthetic_speakers,
            "calibration": self._old.calibration | self.calibration,
        }
        ensemble = self._old.model_copy(update=changes)
        with self._maker.profiler.user_files.in_use():
            save_ensemble(ensemble, folder, members, encoders)
        if familiarity:
            familiarity.save(folder)
        return ensemble

    def _cross_validate(self, *, pseudo_labels: bool, trusts: Sequence[float]) -> Outputs:
        return {
            task: adapter.cross_validate(pseudo_labels=pseudo_labels, trusts=trusts)
            for task, adapter in self._adapters.items()
        }

    def _of_clips(self, rows: np.ndarray, view: int = 0) -> np.ndarray:
        """One row for each labelled clip: by default, the clip as it was recorded."""
        return rows[view : self._labelled_rows : ROWS_PER_CLIP]

    def _calibration_of(self, task: str) -> dict[str, Any]:
        target, outputs, truth = self.tasks[task].target, self._held_out[task], self._truth[task]
        return with_lengths(
            target,
            calibrate(target, self._of_clips(outputs), truth, self._speakers, CLEAN_COVERAGE),
            self._of_clips(outputs, SHORT_VIEW),
            truth,
            self._speakers,
            seconds=self._of_clips(self._examples.speech_seconds, SHORT_VIEW),
            usual_seconds=float(np.median(self.speech_seconds)),
        )

    def _familiarity(self) -> Familiarity | None:
        """Of the new speakers alone: the model is no longer calibrated for speech like its first corpus's."""
        rows = slice(self._labelled_rows)
        speakers = self._speakers.repeat(ROWS_PER_CLIP)
        return Familiarity.fit(0, self._examples.summaries[rows], speakers, self._examples.speech_seconds[rows])

    def _member(self, heads: Mapping[str, Head]) -> tuple[ModelDescription, bytes]:
        template = self._maker.template
        tasks = {task: TaskConfig.model_validate({"scale": head.scale}) for task, head in heads.items()}
        description = template.model_copy(
            update={
                "config": template.config.model_copy(update={"tasks": tasks}),
                "targets": {task: head.target for task, head in heads.items()},
            }
        )
        network = self._maker.network(description)
        weights, biases = zip(
            *(heads[task].weight_and_bias(self._standard) for task in network.heads.sizes), strict=True
        )
        learned = {
            "standardize.mean": self._mean,
            "standardize.deviation": self._deviation,
            "heads.linear.weight": torch.from_numpy(np.concatenate(weights)),
            "heads.linear.bias": torch.from_numpy(np.concatenate(biases)),
        }
        network.load_state_dict(learned)
        return description, safetensors.torch.save(network.state_dict())
