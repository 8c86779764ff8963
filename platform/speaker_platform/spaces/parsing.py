"""From YAML to a Space. What is wrong is noted and left out, so that the rest can still be checked."""

import math
from typing import Any

from pydantic import ValidationError

from speaker_platform.spaces.distributions import DISTRIBUTIONS, Choice, Fixed, Range
from speaker_platform.spaces.document import EXTENDS, Block, Problems, line_of, read_document, unknown
from speaker_platform.spaces.plan import SearchPlan, Stage
from speaker_platform.spaces.space import ONLY_TASK, OPTIONS, SECTIONS, Field, FieldPath, Fork, Scope, Space
from speaker_trainers.config import TaskConfig

_BRANCHES = "one_of"
_PLAN = "search"


def parse_space(text: str, problems: Problems) -> Space:
    document = read_document(text, problems)
    document.pop(EXTENDS, None)
    plan, stage_blocks = _parse_plan(document, problems)
    document.pop(_PLAN, None)
    root = _parse_scope(document, (), "", problems)
    scopes = {
        stage.name: _parse_scope(stage_blocks.get(stage.name), (), f"{stage.name}.", problems) for stage in plan.stages
    }
    return Space(problems.source, text, root, plan, scopes)


def _parse_plan(document: Block, problems: Problems) -> tuple[SearchPlan, dict[str, Any]]:
    """Without `stages`, the block itself holds the settings of the only stage."""
    block, line = document.get(_PLAN) or {}, document.lines.get(_PLAN, 1)
    default = SearchPlan(stages=[Stage()])
    if not isinstance(block, dict):
        problems.add(line, [_PLAN], "expected a mapping, such as {sampler: grid}")
        return default, {}
    staged = "stages" in block
    settings = dict(block)
    if not staged:
        settings["stages"] = [{key: settings.pop(key) for key in block if key in Stage.model_fields}]
    spaces = {}
    if isinstance(settings["stages"], list):
        stages = [dict(stage) if isinstance(stage, dict) else stage for stage in settings["stages"]]
        spaces = {str(each.get("name", "search")): each.pop("space", None) for each in stages if isinstance(each, dict)}
        settings["stages"] = stages
    try:
        plan = SearchPlan.model_validate(settings)
    except ValidationError as invalid:
        for error in invalid.errors():
            path = error["loc"] if staged or error["loc"][0] != "stages" else error["loc"][2:]
            message = "unknown setting" if error["type"] == "extra_forbidden" else error["msg"]
            problems.add(line_of(block, path, line), [_PLAN, *path], message)
        return default, {}
    for index, stage in enumerate(plan.stages):
        earlier, place = [each.name for each in plan.stages[:index]], line_of(block, ("stages", index, "name"), line)
        wrong = [f"no earlier stage is named {pick.stage}" for pick in stage.start_from if pick.stage not in earlier]
        if stage.name in earlier:
            wrong.append("two stages have this name")
        if wrong:
            problems.add(place, [_PLAN, "stages", stage.name], "; ".join(wrong))
            return default, {}
    for index, table in enumerate(plan.tables):
        for name in set(table.stages) - {stage.name for stage in plan.stages}:
            place = line_of(block, ("tables", index, "stages"), line)
            problems.add(place, [_PLAN, "tables", table.name], f"no stage is named {name}")
    return plan, spaces


def _parse_scope(block: Any, path: FieldPath, prefix: str, problems: Problems, line: int = 1) -> Scope:
    """`prefix` is the way here through the branches, for naming parameters."""
    scope = Scope()
    if not isinstance(block, Block):
        if block is not None:
            problems.add(line, path, f"expected a mapping of fields, got {block!r}")
        return scope
    for key, value in block.items():
        here, name, line = (*path, key), f"{prefix}{key}", block.lines[key]
        known = _known_keys(path)
        if key == _BRANCHES:
            scope.forks = _parse_fork(value, path, name, line, problems) + scope.forks
        elif known is not None and key not in known:
            problems.add(line, here, unknown("field" if path else "section", key, known))
        elif not path or here == OPTIONS or (path == ("tasks",) and key != ONLY_TASK):
            if path == ("tasks",):
                # Names the task even if it has no settings.
                scope.fields[*here, ""] = Fixed(None, line)
            inner = _parse_scope(value, here, f"{name}.", problems, line)
            scope.fields |= inner.fields
            scope.forks += inner.forks
        elif (field := _parse_field(value, here, name, line, problems)) is not None:
            scope.fields[here] = field
    return scope


def _known_keys(path: FieldPath) -> list[str] | None:
    if not path:
        return [*SECTIONS, "tasks"]
    if path[0] == "tasks":
        return None if len(path) == 1 else list(TaskConfig.model_fields)
    if path == OPTIONS:
        return None
    return list(SECTIONS[path[0]].model_fields)


def _parse_fork(value: Any, path: FieldPath, name: str, line: int, problems: Problems) -> list[Fork]:
    if not isinstance(value, Block) or not value:
        problems.add(line, (*path, _BRANCHES), "expected named branches, each a mapping of fields")
        return []
    for branch, fields in value.items():
        if fields is None:
            message = "there is no such branch to remove; for a branch without settings, write {}"
            problems.add(value.lines[branch], (*path, _BRANCHES, branch), message)
    branches = {
        branch: _parse_scope(fields, path, f"{name}.{branch}.", problems, value.lines[branch])
        for branch, fields in value.items()
    }
    return [Fork(Choice(name, tuple(branches), line), branches)]


def _parse_field(value: Any, path: FieldPath, name: str, line: int, problems: Problems) -> Field | None:
    if isinstance(value, list) and path[:-1] != OPTIONS:
        problem = "a list is not a value; to search over it, write {choice: [...]}"
    elif not isinstance(value, dict):
        return Fixed(value, line)
    elif len(value) != 1:
        problem = f"expected a value or exactly one of {', '.join(DISTRIBUTIONS)}"
    else:
        ((kind, arguments),) = value.items()
        problem = _distribution_problem(kind, arguments)
        if not problem:
            if kind == "choice":
                return Choice(name, tuple(dict.fromkeys(arguments)), line)
            return Range(name, kind, arguments[0], arguments[1], line)
    problems.add(line, path, problem)
    return None


def _distribution_problem(kind: str, arguments: Any) -> str:
    if kind not in DISTRIBUTIONS:
        return f"{kind}: " + unknown("distribution", kind, DISTRIBUTIONS)
    if kind == "choice":
        plain = isinstance(arguments, list) and all(isinstance(each, str | int | float | None) for each in arguments)
        return "" if plain and arguments else f"choice takes a list of one or more plain values, got {arguments!r}"
    types = (int,) if kind == "int" else (int, float)
    pair = isinstance(arguments, list) and len(arguments) == 2
    if not (pair and all(type(each) in types and abs(each) < math.inf for each in arguments)):
        return f"{kind} takes [low, high], two {'whole ' if kind == 'int' else ''}numbers, got {arguments!r}"
    if arguments[0] > arguments[1]:
        return f"low must not exceed high, got {arguments!r}"
    if kind == "log_uniform" and arguments[0] <= 0:
        return f"log_uniform needs bounds above 0, got {arguments!r}"
    return ""
