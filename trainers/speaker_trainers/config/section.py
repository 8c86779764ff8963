"""What every part of a trial config has in common."""

from collections.abc import Callable
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, model_serializer, model_validator


class FieldError(ValueError):
    """A broken rule between fields. `field` is the dotted path to blame, from the section that raises it."""

    def __init__(self, field: str, message: str) -> None:
        super().__init__(message)
        self.field = field


class Section(BaseModel):
    """A field that has no effect, given the others, cannot be set and is left out of dumps.

    Stored models hold dumps, so a field added later must default to the behaviour from before it existed.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    def unused_fields(self) -> dict[str, str]:
        """Each field that has no effect here, with where it would have one."""
        return {}

    @model_validator(mode="after")
    def _refuse_unused_fields(self) -> Self:
        for field, condition in self.unused_fields().items():
            if field in self.model_fields_set:
                raise FieldError(field, f"only applies {condition}")
        return self

    @model_serializer(mode="wrap")
    def _omit_unused_fields(self, dump: Callable[[Any], dict[str, Any]]) -> dict[str, Any]:
        unused = self.unused_fields()
        return {field: value for field, value in dump(self).items() if field not in unused}
