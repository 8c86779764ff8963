"""A user's own network as the backbone."""

import inspect
import random
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from speaker_trainers.config import TrialConfig
from speaker_trainers.errors import UserPartError
from speaker_trainers.models.capturing import CaptureWatch
from speaker_trainers.models.layers import RandomLayer
from speaker_trainers.parts.importing import blaming_user, place_in_users_code, place_of_definition, user_function

_PROBE_CLIPS = 3


class MaskForm(NamedTuple):
    """One way to give a network its mask."""

    has_last_axis: bool
    dtype: torch.dtype


DOCUMENTED_MASK = MaskForm(has_last_axis=False, dtype=torch.bool)
# A network gets the first that it accepts. In this order a wrong form fails instead of giving wrong numbers: a missing
# axis may broadcast, and torch's attention adds a mask of floats to its scores.
_MASK_FORMS = (
    MaskForm(True, torch.bool),
    MaskForm(True, torch.float32),
    DOCUMENTED_MASK,
    MaskForm(False, torch.float32),
)


class UserBackbone(RandomLayer):
    """The module that a user's `build(input_width, **options)` returns, made to behave like a built-in backbone.

    It always gets a whole window with zeros as padding, so a clip's output never depends on the rest of its batch. Its
    random draws follow from the trial's seed. Any error is a `UserPartError` with the user's file and line.
    """

    def __init__(self, config: TrialConfig, input_width: int) -> None:
        super().__init__()
        self.reference = config.model.backbone
        self.frames = 1 if config.summary else config.window_frames
        self.input_width = input_width
        with _seeding_python_and_numpy(torch.initial_seed()):
            self.module, self.width = _build(self.reference, input_width, config.model.options)
        # Where to point for a mistake that has no line of its own.
        self.place = place_of_definition(self.module.forward) or self.reference
        _replace_dropout(self.module)
        self._mask_form = self._find_mask_form()
        self._takes_bfloat16: bool | None = None
        self._watch = CaptureWatch(self.module)
        self._epoch_seed, self._steps_in_epoch = -1, 0

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        if missing := self.frames - x.shape[1]:
            x, mask = (functional.pad(each, (0, 0, 0, missing)) for each in (x, mask))
        x = x.float() * mask
        if not self.training:
            return self._call(x, mask, self._mask_form)
        in_bfloat16 = torch.is_autocast_enabled(x.device.type) and self._tolerates_bfloat16(x, mask)
        self._seed_shared_generators(x)
        with self._watch.step(x), torch.autocast(x.device.type, torch.bfloat16, in_bfloat16, cache_enabled=False):
            return self._call(x, mask, self._mask_form)

    def _call(self, x: Tensor, mask: Tensor, form: MaskForm) -> Tensor:
        with blaming_user(self.place):
            output = self.module(x, (mask if form.has_last_axis else mask[:, :, 0]).to(form.dtype, copy=True))
        if not isinstance(output, Tensor) or output.shape != (len(x), self.width):
            given = list(output.shape) if isinstance(output, Tensor) else f"a {type(output).__name__}"
            raise UserPartError(
                f"{self.place}: for frames of {list(x.shape)}, forward must return [clips, width], which is "
                f"{[len(x), self.width]}, not {given}"
            )
        return output.float()

    def _probe(self, x: Tensor, mask: Tensor, form: MaskForm) -> UserPartError | None:
        """Runs the module in evaluation mode, which changes nothing in it. Returns what went wrong."""
        was_training = self.module.training
        try:
            with torch.no_grad():
                self.module.eval()
                self._call(x.clone(), mask, form)
        except UserPartError as error:
            return error
        finally:
            self.module.train(was_training)
        return None

    def _find_mask_form(self) -> MaskForm:
        """Also gives lazy layers their weights. If no form works, the error is that of the one that got furthest."""
        x, mask = torch.zeros(_PROBE_CLIPS, self.frames, self.input_width), torch.ones(_PROBE_CLIPS, self.frames, 1)
        x += torch.arange(x.numel()).sin().view_as(x)
        errors = {}
        for form in _MASK_FORMS:
            if (error := self._probe(x, mask, form)) is None:
                return form
            errors[form] = error
        raise max([errors[DOCUMENTED_MASK], *errors.values()], key=_lines_reached)

    def _tolerates_bfloat16(self, x: Tensor, mask: Tensor) -> bool:
        """Autocast may run a recurrent layer in float16, whose gradients vanish without loss scaling."""
        if self._takes_bfloat16 is None:
            is_recurrent = any(isinstance(each, nn.RNNBase | nn.RNNCellBase) for each in self.module.modules())
            self._takes_bfloat16 = not is_recurrent and self._probe(x, mask, self._mask_form) is None
        return self._takes_bfloat16

    def _seed_shared_generators(self, x: Tensor) -> None:
        """Other trials draw from these too, so each step seeds them from its epoch's seed and its own number."""
        if self.generator is None or (x.is_cuda and torch.cuda.is_current_stream_capturing()):
            return
        if self._epoch_seed != self.generator.initial_seed():
            self._epoch_seed, self._steps_in_epoch = self.generator.initial_seed(), 0
        self._steps_in_epoch += 1
        seed = int(np.random.SeedSequence([self._epoch_seed, self._steps_in_epoch]).generate_state(1)[0])
        random.seed(seed)
        np.random.seed(seed)
        torch.default_generator.manual_seed(seed)
        if x.is_cuda:
            torch.cuda.manual_seed(seed)


class TrialDropout(nn.Dropout, RandomLayer):
    """`nn.Dropout` that draws from the trial's own generator, as it must in a CUDA graph."""

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or not 0 < self.p < 1:
            return super().forward(x)
        return x * self.uniform(*x.shape, device=x.device).ge_(self.p).div_(1 - self.p).to(x.dtype)


def _replace_dropout(module: nn.Module) -> None:
    for name, child in list(module.named_modules(remove_duplicate=False)):
        if name and type(child) is nn.Dropout:
            module.set_submodule(name, TrialDropout(child.p))


def _build(reference: str, input_width: int, options: Mapping[str, Any]) -> tuple[nn.Module, int]:
    """The user's module and its width."""
    build = find_builder(reference, options)
    place = place_of_definition(build) or reference
    with blaming_user(place):
        module = build(input_width, **options)
        width = getattr(module, "width", None)
    if not isinstance(module, nn.Module):
        raise UserPartError(f"{place}: {reference} must return a torch.nn.Module, not {type(module).__name__}")
    if not isinstance(width, Integral) or int(width) < 1:
        found = "it has none" if width is None else f"it is {width!r}"
        raise UserPartError(
            f"{place_of_definition(type(module)) or place}: the module needs an attribute `width`, the whole number of "
            f"values that it returns for each clip; {found}"
        )
    return module, int(width)


def find_builder(reference: str, options: Mapping[str, Any]) -> Callable[..., Any]:
    """The user's function, if it takes these options."""
    build = user_function(reference)
    place, signature = place_of_definition(build) or reference, inspect.signature(build)
    try:
        signature.bind_partial(0, **options)
        signature.bind(0, **options)
    except TypeError as error:
        takes = ", ".join(list(signature.parameters)[1:]) or "none"
        raise UserPartError(
            f"{place}: called with the input's width and the options, it {_as_predicate(str(error))}. "
            f"Its options are: {takes}"
        ) from error
    return build


def _as_predicate(reason: str) -> str:
    return reason if reason.startswith("got") else f"fails: {reason}"


def _lines_reached(error: UserPartError) -> list[float]:
    """The user's lines on the way to the error, outermost first. An output of the wrong shape has passed them all."""
    if error.__cause__ is None:
        return [float("inf")]
    frames = traceback.walk_tb(error.__cause__.__traceback__)
    return [line for frame, line in frames if place_in_users_code(frame.f_code.co_filename, line)]


@contextmanager
def _seeding_python_and_numpy(seed: int) -> Iterator[None]:
    """Their states are put back afterwards, since a model may be loaded in the user's own process."""
    of_python, of_numpy = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(seed % 2**32)
    try:
        yield
    finally:
        random.setstate(of_python)
        np.random.set_state(of_numpy)
