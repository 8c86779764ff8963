"""What a user asked of a search."""

from dataclasses import dataclass, field

from speaker_platform.corpora.request import CorpusRequest
from speaker_platform.record.settings import StartingPoint
from speaker_platform.search.workers.runtime import Hardware
from speaker_trainers.parts import UserFiles


@dataclass(frozen=True)
class SearchRequest:
    """A search's options, unchecked. None means the value that the search already has, or else the default."""

    corpus: CorpusRequest
    name: str | None = None
    space: str | None = None
    # In place of the named space's own text.
    space_text: str | None = None
    # In place of the files beside the space.
    user_files: UserFiles | None = None
    tasks: list[str] | None = None
    objectives: list[str] | None = None
    seed: int | None = None
    model_name: str | None = None
    max_model_bytes: int | None = None
    start_from: str | None = None
    # On a cluster's head: what `start_from` names on the laptop, for when the head has no such search.
    laptop_configs: list[StartingPoint] = field(default_factory=list)
    trials: int | None = None
    seconds: float | None = None
    test_on: list[CorpusRequest] | None = None
    hardware: Hardware = field(default_factory=Hardware)
