"""A plan: named tasks, and which needs which. No I/O."""

from collections.abc import Callable, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter

from pydantic import Field

from sidecar.base.errors import ConfigError, unknown
from sidecar.base.jsonio import Json
from sidecar.base.text import one_line
from sidecar.brief.request import DelegateRequest
from sidecar.events import Value

MOST_TASKS = 1000
ENGINE = "plan"
"""What a plan's record has in place of an engine."""
RESUME = "Go on with the plan."
"""Any other message to a plan is the answer to the question of one of its tasks."""
OWN_OPTIONS = ("task", "name", "plan", "apply", "branch", "detach", "background", "queue", "from_")
"""Those of a request that are about the plan as a whole."""
_OPTIONS = {name.rstrip("_"): name for name in DelegateRequest.model_fields if name not in OWN_OPTIONS}
_SPELLINGS = {"timeout": "timeout_s"}
_USERS_OWN = ("agent", "sandbox", "apply", "branch", "detach")
_LONGEST_NAME = 64
Locate = Callable[[Sequence[str]], str]
"""From the keys that lead to a value, to where that stands, such as `plan.yaml, line 7`."""


class Task(Value):
    name: str
    needs: tuple[str, ...] = ()
    options: Json = Field(default_factory=dict)
    """Its own, by the fields of a request."""


class Plan(Value):
    tasks: tuple[Task, ...]
    """Each after those that it needs."""
    defaults: Json = Field(default_factory=dict)
    given: Json = Field(default_factory=dict)
    """The options that came with the request. They go before the defaults."""
    file: str | None = None
    by_user: bool = False
    approved: tuple[str, ...] = ()
    """What the user has said yes to."""

    @property
    def shared(self) -> Json:
        return overridden(self.defaults, self.given)

    def written(self) -> Json:
        """As a file would have it."""

        def spelled(options: Json) -> Json:
            return {name.rstrip("_"): value for name, value in options.items()}

        tasks = {task.name: spelled(task.options) | {"needs": task.needs} for task in self.tasks}
        return spelled(self.defaults) | {"tasks": tasks}

    def waves(self) -> list[list[Task]]:
        """Each holds the tasks that can start once all earlier ones have ended."""
        levels: dict[str, int] = {}
        waves: list[list[Task]] = []
        for task in self.tasks:
            level = levels[task.name] = max((levels[name] + 1 for name in task.needs), default=0)
            if level == len(waves):
                waves.append([])
            waves[level].append(task)
        return waves


def overridden(defaults: Json, own: Json) -> Json:
    """`engine` and `engines` are one choice, and a model belongs to it."""
    if own.keys() & {"engine", "engines"}:
        defaults = {name: value for name, value in defaults.items() if name not in ("engine", "engines", "model")}
    return defaults | own


def too_many(source: object) -> ConfigError:
    return ConfigError(f"{source} has more than {MOST_TASKS:,} tasks; split it into several plans")


def plan_from(data: object, locate: Locate) -> Plan:
    if not isinstance(data, Mapping):
        raise ConfigError(f"{locate([])}: a plan should be a mapping with the key `tasks`")
    defaults = _options(data, [], locate, own=("tasks",))
    written = data.get("tasks")
    if not (isinstance(written, Mapping) and written):
        fix = "write each as `NAME: {task: What to do.}` below `tasks:`, with no dash before it"
        raise ConfigError(f"{locate(['tasks'])}: tasks should be a mapping of names to tasks; {fix}")
    if len(written) > MOST_TASKS:
        raise too_many(locate([]))
    tasks = {str(name): _task(str(name), entry, locate) for name, entry in written.items()}
    for task in tasks.values():
        for name in task.needs:
            if name not in tasks:
                raise ConfigError(
                    f"{locate(['tasks', task.name, 'needs'])}: {one_line(unknown('task', name, tasks), 600)}"
                )
    graph = TopologicalSorter(dict.fromkeys(tasks, ()))
    for task in tasks.values():
        graph.add(task.name, *task.needs)
    try:
        order = list(graph.static_order())
    except CycleError as error:
        cycle = error.args[1][::-1]
        words = f"these tasks wait for each other: {one_line(' needs '.join(cycle), 600)}. Take one of these needs away"
        raise ConfigError(f"{locate(['tasks', cycle[0], 'needs'])}: {words}") from None
    return Plan(tasks=tuple(tasks[name] for name in order), defaults=defaults)


def _task(name: str, entry: object, locate: Locate) -> Task:
    keys = ["tasks", name]
    if not (0 < len(name) <= _LONGEST_NAME and name.isprintable()) or "," in name:
        raise ConfigError(f"{locate(keys)}: a task's name should be up to {_LONGEST_NAME} characters, with no comma")
    if isinstance(entry, str):
        entry = {"task": entry}
    if not isinstance(entry, Mapping):
        raise ConfigError(f"{locate(keys)}: {name} should be a mapping, as `{name}: {{task: What to do.}}`")
    options = _options(entry, keys, locate, own=("task", "needs"))
    if entry.get("task") is not None:
        options["task"] = entry["task"]
    needs = entry.get("needs") or []
    if isinstance(needs, str):
        needs = [each.strip() for each in needs.split(",")]
    if not isinstance(needs, list | tuple) or not all(isinstance(each, str | int) for each in needs):
        raise ConfigError(f"{locate([*keys, 'needs'])}: needs should be a list of names, as [schema, api]")
    return Task(name=name, needs=tuple(dict.fromkeys(map(str, needs))), options=options)


def _options(entry: Mapping[str, object], keys: list[str], locate: Locate, own: tuple[str, ...]) -> Json:
    options: Json = {}
    for key, value in entry.items():
        name = str(key).replace("-", "_")
        name = _SPELLINGS.get(name, name)
        if key in own:
            continue
        if name in _USERS_OWN:
            raise ConfigError(f"{locate([*keys, key])}: a plan cannot set {name}; give --{name} when you run it")
        if name not in _OPTIONS:
            words = unknown("key", one_line(str(key), 60), [*own, *_OPTIONS])
            if keys and value is None:
                words = (
                    f"{one_line(str(key), 60)!r} is read as a key. Put a text with a comma or colon in double quotes"
                )
            raise ConfigError(f"{locate([*keys, key])}: {words}")
        if value is not None:
            options[_OPTIONS[name]] = value
    return options
