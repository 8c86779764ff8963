"""A parsed space, and how one trial config is drawn from it."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from speaker_platform.spaces.distributions import Choice, Distribution, Fixed, all_values
from speaker_platform.spaces.plan import SearchPlan, Stage
from speaker_trainers.config import TaskConfig, TrialConfig
from speaker_trainers.config.section import Section
from speaker_trainers.config.solvers import is_closed_form
from speaker_trainers.config.trial import needs_gradient_steps

FieldPath = tuple[str, ...]
Field = Fixed | Distribution
Choose = Callable[[Distribution], Any]
Drawn = TypeVar("Drawn")

# Keys under `tasks` that are not tasks: settings for every task, and the one task that a trial trains.
EACH_TASK, ONLY_TASK = "each", "only"
ALL_TASKS = "all"
# Below this path, the keys are the user's own: the arguments of their network.
OPTIONS = ("model", "options")
SECTIONS: dict[str, type[Section]] = {
    name: info.annotation
    for name, info in TrialConfig.model_fields.items()
    if isinstance(info.annotation, type) and issubclass(info.annotation, Section)
}


@dataclass(frozen=True)
class Fork:
    """A `one_of`: the choice of a branch's name, and what each branch sets."""

    choice: Choice
    branches: dict[str, "Scope"]


@dataclass
class Scope:
    """Fields by path, and forks whose chosen branch adds fields or overrides them."""

    fields: dict[FieldPath, Field] = field(default_factory=dict)
    forks: list[Fork] = field(default_factory=list)

    @classmethod
    def of_config(cls, config: Mapping[str, Any]) -> "Scope":
        return cls({path: Fixed(value, 0) for path, value in flatten(config).items()})

    def resolve(self, choose: Choose) -> dict[FieldPath, Field]:
        fields = dict(self.fields)
        # The outermost fork comes first: it is chosen first and has the last word.
        for chosen in reversed([fork.branches[choose(fork.choice)].resolve(choose) for fork in self.forks]):
            fields |= chosen
        return fields

    def branch_names(self) -> Iterator[str]:
        for fork in self.forks:
            for name, branch in fork.branches.items():
                yield from (name, *branch.branch_names())

    def walk(self) -> Iterator[tuple[FieldPath, Field]]:
        yield from self.fields.items()
        for fork in self.forks:
            for branch in fork.branches.values():
                yield from branch.walk()


@dataclass(frozen=True)
class Space:
    """A space's text, parsed: the fields at its `root`, its `plan`, and what each stage overrides."""

    source: str
    text: str
    root: Scope
    plan: SearchPlan
    stage_scopes: dict[str, Scope]

    def default_tasks(self) -> list[str] | None:
        """The tasks that the space is written for, or None if it suits any."""
        named = self.named_tasks()
        return self.plan.tasks or (list(named) if named and EACH_TASK not in named else None)

    def named_tasks(self) -> dict[str, int]:
        """Each key under `tasks`, with its line."""
        tasks = ((path[1], each.line) for path, each in self.walk() if path[0] == "tasks" and path[2:] == ("",))
        return dict(tasks)

    def option_names(self) -> list[str]:
        """Of the users' own networks."""
        return list(dict.fromkeys(path[-1] for path, _ in self.walk() if path[:-1] == OPTIONS))

    def walk(self) -> Iterator[tuple[FieldPath, Field]]:
        for scope in (self.root, *self.stage_scopes.values()):
            yield from scope.walk()

    def outer_branches(self) -> list[str]:
        return list(self.root.forks[0].branches) if self.root.forks else []

    def without(self, branches: Collection[str]) -> "Space":
        """Less some of its outer branches, though never all."""
        kept = tuple(branch for branch in self.outer_branches() if branch not in branches)
        if not kept:
            return self
        outer, *others = self.root.forks
        fork = Fork(replace(outer.choice, values=kept), {branch: outer.branches[branch] for branch in kept})
        return replace(self, root=Scope(self.root.fields, [fork, *others]))

    def lineages(self, stage: Stage) -> list[list[Scope]]:
        """Each chain of scopes that a trial of this stage can descend from."""
        sources = [self.plan.stage(name) for name in dict.fromkeys(pick.stage for pick in stage.start_from)]
        chains = [chain for source in sources for chain in self.lineages(source)] or [[self.root]]
        return [[*chain, self.stage_scopes[stage.name]] for chain in chains]


@dataclass(frozen=True)
class Point:
    """One trial's config as it was drawn, not yet validated."""

    config: dict[str, Any]
    # Where each value of `config` came from.
    origins: dict[FieldPath, Field]


def draw(scopes: Sequence[Scope], tasks: Sequence[str], choose: Choose) -> Point:
    """Later scopes override earlier ones. A field without effect, given those before it, is not drawn."""
    fields: dict[FieldPath, Field] = {}
    for scope in scopes:
        fields |= scope.resolve(choose)
    if isinstance(optimizer := fields.get(("training", "optimizer")), Fixed) and is_closed_form(optimizer.value):
        fields = {path: each for path, each in fields.items() if _is_off(each) or not needs_gradient_steps(path)}
    by_parent: dict[FieldPath, dict[str, Field]] = {}
    for path, each in fields.items():
        by_parent.setdefault(path[:-1], {})[path[-1]] = each
    origins: dict[FieldPath, Field] = {}

    def draw_field(path: FieldPath, member: Field) -> Any:
        origins[path] = member
        return member.value if isinstance(member, Fixed) else choose(member)

    def draw_section(path: FieldPath, section: type[Section], members: Mapping[str, Field]) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for name in section.model_fields:
            is_given = (*path, name) in by_parent or name in members
            if not is_given or name in section.model_construct(**values).unused_fields():
                continue
            if (*path, name) == OPTIONS:
                options = by_parent.get(OPTIONS, {})
                values[name] = {option: draw_field((*OPTIONS, option), each) for option, each in options.items()}
            else:
                values[name] = draw_field((*path, name), members[name])
        return values

    config = {name: draw_section((name,), section, by_parent.get((name,), {})) for name, section in SECTIONS.items()}
    trained = _draw_trained_tasks(fields.get(("tasks", ONLY_TASK)), tasks, choose)
    config["tasks"] = {}
    for task in trained:
        shared = {name: _for_task(each, task) for name, each in by_parent.get(("tasks", EACH_TASK), {}).items()}
        members = shared | by_parent.get(("tasks", task), {})
        if len(trained) == 1 and not isinstance(members.get("weight"), Fixed):
            # Alone, a loss has nothing to be weighed against.
            members.pop("weight", None)
        config["tasks"][task] = draw_section(("tasks", task), TaskConfig, members)
    return Point(config, origins)


def _is_off(member: Field) -> bool:
    return isinstance(member, Fixed) and not member.value


def _draw_trained_tasks(only: Field | None, tasks: Sequence[str], choose: Choose) -> Sequence[str]:
    chosen = only.value if isinstance(only, Fixed) else ALL_TASKS
    if isinstance(only, Choice) and len(tasks) > 1:
        possible = tuple(value for value in only.values if value in (*tasks, ALL_TASKS))
        chosen = choose(Choice(only.name, possible or (ALL_TASKS,), only.line))
    return [chosen] if chosen in tasks else tasks


def name_for_task(name: str, task: str) -> str:
    """A parameter under `tasks.each` is drawn for each task separately, under this name."""
    return name.replace(f"tasks.{EACH_TASK}.", f"tasks.{task}.")


def _for_task(member: Field, task: str) -> Field:
    if isinstance(member, Fixed):
        return member
    return replace(member, name=name_for_task(member.name, task))


def enumerate_draws(
    drawing: Callable[[Choose], Drawn], values: Callable[[Distribution], Sequence[Any]] = all_values
) -> Iterator[tuple[dict[str, Any], Drawn]]:
    """Calls `drawing` once for every sequence of choices, and yields the choices with its result."""
    pending: list[dict[str, Any]] = [{}]
    while pending:
        chosen = pending.pop()

        def choose(distribution: Distribution, chosen: dict[str, Any] = chosen) -> Any:
            if distribution.name not in chosen:
                first, *others = values(distribution)
                pending.extend({**chosen, distribution.name: other} for other in reversed(others))
                chosen[distribution.name] = first
            return chosen[distribution.name]

        yield chosen, drawing(choose)


def flatten(tree: Mapping[str, Any], prefix: FieldPath = ()) -> dict[FieldPath, Any]:
    flat: dict[FieldPath, Any] = {}
    for key, value in tree.items():
        flat |= flatten(value, (*prefix, key)) if isinstance(value, Mapping) and value else {(*prefix, key): value}
    return flat
