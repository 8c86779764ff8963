"""A fit that trains a network for each fold, and is judged on what they predict for the rows that they held out."""

from collections.abc import Generator, Iterator

import numpy as np
from torch import Tensor

from speaker_trainers.config.audio import VIEWS
from speaker_trainers.tasks.objective import CROSS_VALIDATED
from speaker_trainers.training.checkpoints import serialize
from speaker_trainers.training.job import VIEW_OUTPUTS, VIEWED_ROWS
from speaker_trainers.training.lanes import Pause
from speaker_trainers.training.loop import Training
from speaker_trainers.training.solvers.on_components import ComponentSolver


class CrossValidation(Training):
    """Its result is `held_out_outputs`, and it keeps no weights. Only a `ComponentSolver` can train it.

    An epoch has each metric twice: on the validation rows, as any fit's has, and cross-validated over all rows.
    """

    def best_weights(self) -> bytes:
        """Those of an untrained network, which tell only its size."""
        return serialize(self._network.state_dict())

    def held_out_outputs(self) -> dict[str, np.ndarray]:
        """At the best epoch, and not to be followed by another. Each task's rows are the folds', one after another.

        With views, `VIEW_OUTPUTS + task` is [views, `VIEWED_ROWS`, outputs].
        """
        for name, tensor in self._learned().items():
            tensor.copy_(self._best_weights[name])
        inputs, held_out = self.problem.inputs, [fold.validation for fold in self.fold.folds]
        outputs = {
            task: each.astype(np.float32) for task, each in self._folds_solver.outputs(self.problem, held_out).items()
        }
        if self.job.config.augmentation.views:
            viewed = [rows[inputs.has_copies[rows]] for rows in held_out]
            # Views are the last of the copies.
            by_view = [
                self._folds_solver.outputs(self.problem, [inputs.rows_of_views(rows, copy) for rows in viewed])
                for copy in range(inputs.copies - len(VIEWS), inputs.copies)
            ]
            for task in by_view[0]:
                outputs[VIEW_OUTPUTS + task] = np.stack([each[task] for each in by_view], dtype=np.float32)
            outputs[VIEWED_ROWS] = np.concatenate(viewed)
        return {name: np.ascontiguousarray(values) for name, values in outputs.items()}

    @property
    def _folds_solver(self) -> ComponentSolver:
        assert isinstance(self._solver, ComponentSolver)
        return self._solver

    def _learned(self) -> dict[str, Tensor]:
        return self._folds_solver.learned(self.problem)

    def _prepare_validation(self) -> Iterator[Pause]:
        self._held_out = np.concatenate([fold.validation for fold in self.fold.folds])
        self._is_validation = np.isin(self._held_out, self.fold.validation)
        yield from self._folds_solver.open_components()

    def _validate(self) -> Generator[Pause, None, dict[str, float]]:
        yield Pause.UNTIL_IDLE
        outputs = self._folds_solver.outputs(self.problem, [fold.validation for fold in self.fold.folds])
        of_validation = {task: values[self._is_validation] for task, values in outputs.items()}
        of_all = {CROSS_VALIDATED + name: value for name, value in self._metrics(self._held_out, outputs).items()}
        return self._metrics(self._held_out[self._is_validation], of_validation) | of_all
