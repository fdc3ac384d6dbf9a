"""Admitting a plan: each fault is found, and the user is asked once, before its first task starts."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import anyio

from sidecar.base.errors import ConfigError, Refused, SidecarError
from sidecar.base.jsonio import Json
from sidecar.base.text import listed, one_line, printable
from sidecar.brief.plan import ENGINE, OWN_OPTIONS, Locate, Plan, plan_from
from sidecar.brief.plan_file import read_plan
from sidecar.brief.request import DelegateRequest
from sidecar.brief.servers import servers_named
from sidecar.checks.runner import expects_failure
from sidecar.child.context import ChildContext
from sidecar.child.grant import Unsent
from sidecar.events import Ask
from sidecar.permissions.policy import can_write
from sidecar.pool.admission import caps, granting
from sidecar.pool.admission.admitter import Admitter
from sidecar.pool.admission.granting import WORKTREE_POLICY, Admission
from sidecar.pool.plans.requests import request_for
from sidecar.pool.questions import Questions

_run = anyio.to_thread.run_sync


def written_plan(request: DelegateRequest, cwd: Path, *, by_user: bool) -> tuple[Plan, Locate]:
    """It blocks."""
    file = None
    if isinstance(request.plan, str):
        if not by_user:
            raise ConfigError('plan should be an object, as {"tasks": {"a": {"task": "What to do."}}}')
        file = cwd / Path(request.plan).expanduser()
        data, locate = read_plan(file)
    else:
        data = request.plan
        locate = _in_object
    own = {name: getattr(request, name) for name in request.model_fields_set if name not in OWN_OPTIONS}
    given = {name: value for name, value in own.items() if value not in (None, ()) and name != "worktree"}
    facts = {"given": given, "file": file and str(file), "by_user": by_user}
    return plan_from(data, locate).model_copy(update=facts), locate


def _in_object(keys: object) -> str:
    return "plan"


def title_of(plan: Plan) -> str:
    names = listed([task.name for task in plan.tasks], 6)
    return f"{Path(plan.file).name if plan.file else 'A plan'}: {names}"


class PlanAdmitter:
    def __init__(self, context: ChildContext, admitter: Admitter, questions: Questions, caller: str) -> None:
        self._context = context
        self._admitter = admitter
        self._questions = questions
        self._caller = caller
        self._wishes: dict[str, list[str]] = {}
        """What takes the user's yes, and the tasks that want it."""
        self._engines: dict[str, None] = {}
        self.attempts = 0

    async def weigh(self, plan: Plan, locate: Locate, request: DelegateRequest) -> Admission:
        """Returns what the plan itself is granted. Nobody is asked yet."""
        context = self._context
        checks = []
        for task in plan.tasks:
            where = locate(["tasks", task.name])
            with _located(f"{where}: {task.name}"):
                wanted = await _run(request_for, plan, task, context.config, context.session.roots[0], where)
                granted = await self._weigh_one(task.name, wanted, plan)
                self._weigh_attempts(wanted, granted)
            if granted.grant.check and wanted.worktree and not expects_failure(granted.grant.check.command):
                checks.append(granted.grant.check.command)
        with _located(locate([])):
            whole = _whole(plan, request, list(dict.fromkeys(checks)), context)
            granted = await self._weigh_one("the whole", whole, plan)
        granted.progress.unsent = Unsent()
        granted.progress.cleared_for = "all"
        return granted.granting(plan=plan)

    async def _weigh_one(self, name: str, request: DelegateRequest, plan: Plan) -> Admission:
        context = self._context
        applicant = self._admitter.applicant(self._caller, request.on, by_user=plan.by_user)
        if applicant.parent and applicant.parent.grant.in_plan:
            raise Refused("a plan's task cannot run a plan of its own")
        caps.check_size(context.config, request.task)
        servers_named(request.mcp, context.config, context.session.editor_servers)
        granted = await granting.grant(request, applicant)
        granted, asks = await granting.weigh_check(granted, request, applicant)
        wishes = list(self._wishes_of(request, granted, plan, needs_machine=applicant.machine.needs_yes))
        if asks and granted.grant.check and not plan.by_user:
            wishes.append(f"the check {granted.grant.check.command}")
        for wish in wishes:
            self._wishes.setdefault(wish, []).append(name)
        return granted

    def _wishes_of(
        self, request: DelegateRequest, granted: Admission, plan: Plan, *, needs_machine: bool
    ) -> Iterator[str]:
        context = self._context
        typed: Json = plan.given if plan.by_user else {}
        fence = context.fence(context.session.roots)
        yield from (f"the folder {each}" for each in request.add_dir if each not in typed.get("add_dir", ()))
        yield from (f"the MCP server {each}" for each in request.mcp if each not in typed.get("mcp", ()))
        if needs_machine and request.on != typed.get("on"):
            yield f"the environment {request.on}"
        files = list(request.attach)
        schema = request.schema_
        if isinstance(schema, str) and "schema_" not in request.implied.options and not schema.lstrip().startswith("{"):
            files.append(schema)
        for file in files:
            if fence.objection(file, write=False) and file not in (*typed.get("attach", ()), typed.get("schema_")):
                yield f"the file {file}"
        name = granted.policy_name
        free = {context.session.child_policy, *context.config.children.allowed_policies, granting.READING_POLICY}
        if plan.by_user or granted.grant.needs_sandbox:
            free.add(WORKTREE_POLICY)
        if granted.progress.cleared_for != "all" and name not in free and name != typed.get("policy"):
            yield f"the policy {name}"

    def _weigh_attempts(self, request: DelegateRequest, granted: Admission) -> None:
        attempts = request.attempts(self._context.config.engines)
        if len(attempts) > 1 and not (granted.grant.check and request.worktree):
            raise ConfigError(
                "several attempts need a worktree and a check to rank them; add a check, or name one engine"
            )
        self.attempts += len(attempts)
        self._engines |= dict.fromkeys(self._admitter.engine_for(self._caller, each) for each in attempts)

    async def approved(self, granted: Admission, request: DelegateRequest, ask_s: float | None) -> Admission:
        """Raises Refused unless the user says yes to what they have not yet."""
        plan = granted.grant.plan
        assert plan
        new = [f"{wish}, for {listed(names, 5)}" for wish, names in self._wishes.items() if wish not in plan.approved]
        if new and not request.implied.says_yes:
            question = Ask(
                child_id=self._caller,
                engine=ENGINE,
                tool_kind="edit",
                question=f"A plan of {len(plan.tasks)} tasks wants more than a child gets by itself",
                detail=printable("\n".join(one_line(each, 500) for each in new[:100])),
            )
            try:
                await self._questions.require_yes(
                    question, ask_s, f"the plan wants {one_line('; '.join(new), 1000)}. That"
                )
            except Refused as error:
                raise Refused(f"{error}, or run it with --yes" if plan.by_user else str(error)) from None
        engines = list(self._engines)
        needs_sandbox = any(self._context.config.engine(name).needs_sandbox for name in engines)
        is_unconfined = await self._admitter.may_go_unconfined(self._caller, granted.grant, engines, ask_s)
        granted.progress.unconfined = is_unconfined or not needs_sandbox
        approved = tuple(dict.fromkeys([*plan.approved, *self._wishes]))
        return granted.granting(plan=plan.model_copy(update={"approved": approved}))


def _whole(plan: Plan, request: DelegateRequest, checks: list[str], context: ChildContext) -> DelegateRequest:
    """The request for the plan's own copy. With no check of its own, it has all those of its tasks."""
    if request.from_:
        raise ConfigError("a plan starts from your present files; apply that attempt first")
    shared = plan.shared
    check = shared.get("check", context.config.children.check)
    if check is None and checks:
        check = checks[0] if len(checks) == 1 else " && ".join(f"({each})" for each in checks)
    policy = shared.get("policy")
    options = {"task": title_of(plan), "worktree": True, "check": check or "", "apply": request.apply}
    options |= {"background": request.background, "no_worse": shared.get("no_worse") if check else None}
    if policy and can_write(context.config.policy(policy), sandboxed=True):
        options["policy"] = policy
    whole = DelegateRequest.model_validate(options)
    if plan.by_user and "check" not in plan.given:
        return whole.implying(options=frozenset({"check"}))
    return whole


@contextmanager
def _located(where: str) -> Iterator[None]:
    try:
        yield
    except SidecarError as error:
        if not str(error).startswith(where):
            error.args = (f"{where}: {error}",)
        raise
