"""Short names for a trial and its settings, the same in MLflow, the terminal and reports."""

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

from speaker_trainers.config import TaskConfig, TrialConfig
from speaker_trainers.config.solvers import is_closed_form

_RENAMED = {("features", "kind"): "features", ("length", "seconds"): "duration"}
_OPTIONS_IN_DESCRIPTION = 3
_SECTIONS_WITH_FIELD = Counter(
    field for section in TrialConfig.model_fields.values() for field in getattr(section.annotation, "model_fields", ())
)


def parameters(config: Mapping[str, Any]) -> dict[str, Any]:
    """A field goes by its own name unless two sections share it. A task's go by `TASK_FIELD`.

    An option of the user's network goes by its own name too, or by `options_NAME` if another setting has that.
    """
    named = {"tasks": "+".join(config["tasks"])}
    typed = TrialConfig.unchecked(config)
    for section, fields in config.items():
        # Showing the duration of a head that reads whole clips would credit that with the encoder's scores.
        if section == "length" and typed.reads_statistics:
            continue
        if section == "audio" and typed.reads_embeddings:
            continue
        for field, value in fields.items():
            if section == "tasks":
                named |= {f"{field}_{setting}": each for setting, each in value.items()}
            elif (section, field) != ("model", "options"):
                name = field if _SECTIONS_WITH_FIELD[field] < 2 else f"{section}_{field}"
                named[_RENAMED.get((section, field), name)] = value
    for option, value in config["model"].get("options", {}).items():
        named[f"options_{option}" if option in named else option] = str(value) if isinstance(value, list) else value
    return named


def parameter_names(tasks: Iterable[str], options: Iterable[str] = ()) -> list[str]:
    sections = {name: getattr(each.annotation, "model_fields", {}) for name, each in TrialConfig.model_fields.items()}
    sections["model"] = {**sections["model"], "options": dict.fromkeys(options)}
    return list(parameters({**sections, "tasks": dict.fromkeys(tasks, TaskConfig.model_fields)}))


def describe(config: Mapping[str, Any]) -> str:
    """Such as `cnn 3x128, mfcc40, 5s`."""
    named = parameters({**config, "model": {**config["model"], "options": {}}})
    network = str(named.get("backbone"))
    if "options" in config["model"]:
        options = (f"{name}={_short(value)}" for name, value in config["model"]["options"].items())
        network = " ".join([network.rpartition("/")[2], *islice(options, _OPTIONS_IN_DESCRIPTION)])
    elif named.get("layers") == 0:
        network = named["optimizer"] if is_closed_form(named.get("optimizer")) else "linear"
    elif "layers" in named and "width" in named:
        network += f" {named['layers']}x{named['width']}"
    sizes = {"mfcc": named.get("mfcc_count", ""), "mel": named.get("mel_bins", "")}
    features = "+".join(f"{kind}{sizes.get(kind, '')}" for kind in str(named.get("features")).split("+"))
    if "encoder" in named:
        features = str(named["encoder"]).rstrip("/").rpartition("/")[2]
        if named.get("last_layer"):
            features += f" {named['first_layer']}-{named['last_layer']}"
    duration = [f"{named['duration']:.3g}s"] if "duration" in named else []
    return ", ".join([network, features, *duration])


def _short(value: object) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)
