"""The lines of a journal. Any change needs a new format, and one that is not an addition needs a migration too."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, TypeAdapter, model_validator

from speaker_platform.record.effects import Effect, RowDifference, Unanswered
from speaker_platform.record.fits import Fit, FitData
from speaker_platform.record.settings import Budget, SearchSettings
from speaker_trainers.features.origin import FeatureOrigin
from speaker_trainers.tasks.constraints import Latency

JOURNAL_FORMAT = 2
EndState = Literal["complete", "pruned", "failed"]


class _Event(BaseModel):
    # Set by the journal: Unix time, and the seconds of budget used so far.
    at: float = 0.0
    elapsed: float = 0.0


class Created(_Event):
    """The first line: what the search is, and the versions of the packages that began it."""

    event: Literal["created"] = "created"
    format: int = JOURNAL_FORMAT
    name: str
    id: str
    settings: SearchSettings
    versions: dict[str, str]


class Opened(_Event):
    """A driver took the search up."""

    event: Literal["opened"] = "opened"
    budget: Budget
    place: str
    # Kept by a resume that does not give them.
    cpus: int | None = None
    gpus: int | None = None
    memory: int | None = None
    test_on: list[dict[str, Any]] = []


class Note(_Event):
    """Something that the user should know. It is shown until the search is next opened."""

    event: Literal["note"] = "note"
    text: str


class Activity(_Event):
    """What the driver is doing now, for the progress display."""

    event: Literal["activity"] = "activity"
    text: str


class Prepared(_Event):
    """The corpus is split and its features are cached. A resume must find the same fingerprints."""

    event: Literal["prepared"] = "prepared"
    data_fingerprint: str
    split_fingerprint: str
    synthetic: bool
    unseen_speakers: bool
    clips: dict[str, int]
    speakers: dict[str, int]
    hours: float
    # The classes of each task; none for a regression.
    classes: dict[str, list[str]]
    # Optional branches of the space that this search does without, each with why.
    dropped_branches: dict[str, str] = {}
    # The size asked of the sample, if the corpus was too large for the time.
    sample_clips: int | None = None


class DeviceChecked(_Event):
    """What the self-check found that a kind of device can be trusted with."""

    event: Literal["device_checked"] = "device_checked"
    # Such as "NVIDIA A10G".
    name: str
    level: str
    # Why the level is not the best one. Empty if it is.
    reason: str = ""


class FeaturesPinned(_Event):
    """What made the features that every later fit is trained on."""

    event: Literal["features_pinned"] = "features_pinned"
    origin: FeatureOrigin


class TrialStarted(_Event):
    """A trial was drawn. This line has all that is needed to train it again."""

    event: Literal["trial_started"] = "trial_started"
    number: int
    stage: str
    seed: int
    # As the sampler chose them, by the space's parameter names.
    choices: dict[str, Any]
    config: dict[str, Any]
    # The trial whose best weights this one starts from.
    inherits: int | None = None
    # None in format 1, where the stage in the search's space tells.
    data: FitData | None = None
    # Whether it trains every task on every training row, and so can win. `data` and `config` say what it lacks.
    is_full_fidelity: bool = True
    # Whether it trains a network for each fold, in place of one on `data`. That one is trained only if it is needed.
    is_cross_validated: bool = False
    # The size of its stage's grid, if that is one.
    grid_points: int | None = None

    @model_validator(mode="before")
    @classmethod
    def _migrate_format_1(cls, stored: Any) -> Any:
        if isinstance(stored, dict) and "whole" in stored:
            return {**stored, "is_full_fidelity": stored["whole"]}
        return stored


class Epochs(_Event):
    """A trial's metrics for the epochs from `first` on. They replace any that an earlier attempt gave."""

    event: Literal["epochs"] = "epochs"
    number: int
    first: int
    curve: list[dict[str, float]]


class Timed(_Event):
    """A trial's latency was measured: before it was trained, or after the model was chosen."""

    event: Literal["timed"] = "timed"
    number: int
    latency: Latency


class TrialEnded(_Event):
    """A trial is over, and is never taken up again."""

    event: Literal["trial_ended"] = "trial_ended"
    number: int
    state: EndState
    reason: str = ""
    seconds: float = 0.0
    # Above 0 if its best epoch counts as a result: it is complete, or was stopped only by the clock.
    # A cross-validated trial stores no weights, and gives the size that they would have.
    weights_bytes: int = 0
    node: str = ""


class FitEnded(_Event):
    """A fit other than a trial's first run ended: a fold, a refit, another seed, or weights that were lost."""

    event: Literal["fit_ended"] = "fit_ended"
    fit: Fit
    # Empty if it is complete.
    failure: str = ""
    seconds: float = 0.0


class TrialsDone(_Event):
    """This budget starts no more trials."""

    event: Literal["trials_done"] = "trials_done"
    budget: Budget


class Member(BaseModel):
    """One network of a model."""

    trial: int
    # As in Fit.
    data: FitData | None
    repeat: int
    # The name of its weights in the search's folder: the trial's own, or a refit's.
    fit: str
    # Its part in each task's prediction.
    shares: dict[str, float]

    @classmethod
    def of(cls, fit: Fit, shares: dict[str, float]) -> "Member":
        return cls(trial=fit.trial, data=fit.data, repeat=fit.repeat, fit=fit.name, shares=shares)

    def as_fit(self) -> Fit:
        return Fit(trial=self.trial, data=self.data, repeat=self.repeat)

    @model_validator(mode="before")
    @classmethod
    def _migrate_format_1(cls, stored: Any) -> Any:
        """Format 1 has only the name: `TRIAL` for the trial's own weights, or `TRIAL-all-REPEAT` for a refit."""
        if not isinstance(stored, dict) or "data" in stored:
            return stored
        _, is_refit, repeat = stored["fit"].partition("-all-")
        return {**stored, "data": FitData.all_development() if is_refit else None, "repeat": int(repeat or 0)}


class ConditionScores(BaseModel):
    """A model's scores on its held-out speakers' clips as they were recorded, or on one view of each."""

    condition: str
    clips: int
    # The median of the clips.
    speech_seconds: float
    metrics: dict[str, float]
    # For each numeric task, the share of labels within the 90% interval.
    coverage: dict[str, float]


class Chosen(_Event):
    """A model, settled on held-out speakers before any look at test."""

    event: Literal["chosen"] = "chosen"
    model: str
    # The search's answer, the best single network beside an ensemble, or a trial that the user picked.
    role: Literal["winner", "single", "picked"]
    trials_ended: int
    members: list[Member]
    # How the held-out predictions were made: "validation", or such as "5-fold cross-validation".
    protocol: str
    training_speakers: int
    refitted: bool
    held_out: dict[str, float]
    # The same on the validation speakers alone, which every protocol holds out.
    validation: dict[str, float]
    calibration: dict[str, dict[str, Any]]
    # Empty unless the model learned from views.
    conditions: list[ConditionScores] = []


class Tested(_Event):
    """One use of test speakers."""

    event: Literal["tested"] = "tested"
    model: str
    # Empty for the search's own test split, else the other corpus.
    corpus: str = ""
    # For another corpus: where it lay, a digest of the clips and labels that were scored, and how many of its speakers
    # were not scored because the model had heard them. Format 1 has none of these.
    data: dict[str, str] = {}
    data_fingerprint: str = ""
    speakers_left_out: int = 0
    scores: dict[str, dict[str, Any]]


class Evaluated(_Event):
    """One trial's config trained with several seeds and scored on test. It changes no selection."""

    event: Literal["evaluated"] = "evaluated"
    trial: int
    scores: list[dict[str, dict[str, Any]]]


class Tabulated(_Event):
    """The rows of one of the space's tables were compared on the validation speakers."""

    event: Literal["tabulated"] = "tabulated"
    table: str
    # The trial of each row at that time, and how many speakers it was scored on.
    trials: list[int]
    speakers: list[int]
    differences: list[RowDifference]


class Ablated(_Event):
    """The result of `platform ablate`, as far as its time reached. It changes no selection and uses no test clip."""

    event: Literal["ablated"] = "ablated"
    # Such as `default` or `duration-3f2a9c`. A later run of the same experiment replaces this result.
    name: str
    # The trial or model that it starts from, as the user named it. Empty for the whole search.
    start: str = ""
    # The experiment's options, as they could be typed again.
    options: list[str]
    # False for speaker identification, where the fits are scored on the validation clips.
    cross_validated: bool
    seeds_asked: int
    effects: list[Effect]
    unanswered: list[Unanswered]
    # An estimate of the time that the fits still missing would take, on the same workers.
    seconds_left: float


class Registered(_Event):
    """A chosen model became a version in the registry. `explanation` says why it is the champion or not."""

    event: Literal["registered"] = "registered"
    model: str
    version: str
    champion: bool
    explanation: str


class Unregistered(_Event):
    """The user deleted the model's version. Its weights stay with the search, so it can be registered again."""

    event: Literal["unregistered"] = "unregistered"
    model: str
    version: str


class Withdrawn(_Event):
    """The driver that opened the search last did nothing to it."""

    event: Literal["withdrawn"] = "withdrawn"


class Closed(_Event):
    """The driver let go of the search. A journal without this line is of one that runs, or was killed."""

    event: Literal["closed"] = "closed"
    outcome: Literal["finished", "stopped", "failed"]
    reason: str = ""


Event = (
    Created
    | Opened
    | Note
    | Activity
    | Prepared
    | DeviceChecked
    | FeaturesPinned
    | TrialStarted
    | Epochs
    | Timed
    | TrialEnded
    | FitEnded
    | TrialsDone
    | Chosen
    | Tested
    | Evaluated
    | Tabulated
    | Ablated
    | Registered
    | Unregistered
    | Withdrawn
    | Closed
)
EVENT: TypeAdapter[Event] = TypeAdapter(Annotated[Event, Field(discriminator="event")])
