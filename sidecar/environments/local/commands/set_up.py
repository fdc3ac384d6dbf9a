"""Running `children.worktree_setup` in a workspace's copy, in the sandbox."""

import os
import re
import shutil
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import anyio

from sidecar.base.errors import Refused
from sidecar.base.files import status
from sidecar.base.text import listed
from sidecar.environments.command import Output
from sidecar.environments.local.commands.context import CommandContext
from sidecar.environments.local.commands.shell import Shell, shell_in
from sidecar.permissions.policy import Access, Policy, extended, with_access
from sidecar.permissions.secrets import is_named
from sidecar.sandbox import Egress
from sidecar.sandbox.caches import package_caches
from sidecar.sandbox.installations import for_programs, named_programs
from sidecar.sandbox.tool_settings import REGISTRY_VARIABLES, configured_registries, files_with_logins
from sidecar.workspaces.authorship import installing_files_of_children
from sidecar.workspaces.env_files import contents
from sidecar.workspaces.git import IDENTITY
from sidecar.workspaces.layout.layout import laid_out
from sidecar.workspaces.worktree import Worktree

_run = anyio.to_thread.run_sync
_GIT = "git -c core.hooksPath=/dev/null -c core.sparseCheckout=false"
_COMMIT = (
    f"[ -e .git/MERGE_HEAD ] || {{ {_GIT} add --all && ! {_GIT} diff --cached --quiet && "
    f"{_GIT} commit --quiet --no-verify --no-gpg-sign -m 'Uncommitted work'; }}"
)
"""So that a child's `git diff` shows only its own work. It runs inside, since the set-up can write git's config."""


@dataclass(frozen=True)
class SetUp:
    command: str
    context: CommandContext

    @asynccontextmanager
    async def shell(self, worktree: Worktree, policy: Policy, egress: Egress, *, again: bool) -> AsyncIterator[Shell]:
        wanted = replace(self.context.layout, policy=policy, worktree=None, setting_up=worktree, sets_up_again=again)
        named = await _run(for_programs, named_programs(self.command, wanted.fence.roots), Path.home())
        async with AsyncExitStack() as stack:
            fence = (await stack.enter_async_context(laid_out(self.context.manager, wanted))).fence
            fence = replace(fence, for_commands=(*fence.for_commands, *named))
            opening = shell_in(fence, worktree.tree, replace(self.context, layout=wanted), egress)
            shell = await stack.enter_async_context(opening)
            shell.launch.env["ACP_SIDECAR_PROJECT"] = str(worktree.project / worktree.meta.prefix)
            yield replace(shell, timeout_s=self.context.config.limits.timeout_s)
            await _run(self._keep_new_caches, worktree, shell, again)

    async def on_users_files(self, worktree: Worktree) -> None:
        """It may reach public hosts. Raises Refused if it fails."""
        of_children = await _run(
            installing_files_of_children, self.context.manager.state, worktree.project, self.command
        )
        access = await _run(_for_registries, worktree, not of_children)
        policy = extended(
            self.context.layout.policy, Policy(by_kind={"execute": "allow", "fetch": "allow", "edit": "allow"})
        )
        policy = with_access(with_access(policy, self.context.config.children.access), access)
        notes: list[str] = []
        said = Output()
        async with self.shell(worktree, policy, Egress(_allow, notes.append), again=False) as shell:
            code = await shell.run(self.command, worktree.meta.prefix, said)
            if code == 0:
                for repository in reversed(worktree.meta.repositories):
                    await shell.run(_COMMIT, repository, Output(), IDENTITY)
                return
            notes += [each.words for each in await _run(shell.lacked, said.text())]
        if of_children:
            notes.append(
                f"It ran without your registries' logins, since a child has changed {listed(of_children, 5)}. "
                "Read that change, and commit it."
            )
        if code is None:
            ending = "did not end within limits.timeout_s"
        else:
            ending = f"exited with code {code}"
        words = [f"children.worktree_setup (`{self.command}`) {ending}:", said.text(2000), *dict.fromkeys(notes)]
        raise Refused("\n".join(filter(None, words)))

    def _keep_new_caches(self, worktree: Worktree, shell: Shell, again: bool) -> None:
        """One that the user lacks was made in the set-up's own home folder, which is thrown away."""
        terms = shell.launch.terms
        if terms is None:
            return
        for layer in worktree.set_up_layers(
            package_caches([worktree.project], self.context.manager.state), again=again
        ):
            cache = layer.path
            upper = layer.upper
            place = terms.private_place(cache)
            if place and cache not in terms.view.places and status(place[0], str(place[1])) and not upper.exists():
                made = place[0] / place[1]
                with suppress(OSError):
                    if made.is_dir() and not made.is_symlink():
                        upper.parent.mkdir(parents=True, exist_ok=True)
                        shutil.move(made, upper)


async def _allow(host: str, port: int) -> bool:
    """The proxy itself refuses a private address."""
    return True


def _for_registries(worktree: Worktree, with_logins: bool) -> Access:
    """The hosts of the user's own registries, and perhaps the files and variables that hold their logins."""
    values = [value for name, value in os.environ.items() if is_named(name, REGISTRY_VARIABLES)]
    hosts = tuple(configured_registries(values))
    if not with_logins:
        return Access(hosts=hosts)
    files = files_with_logins()
    folders = (worktree.project, worktree.project / worktree.meta.prefix)
    texts = [contents(folder, name) for folder in folders for name in (".npmrc", ".yarnrc.yml")]
    texts += [contents(file.resolve().parent, file.resolve().name) for file in files]
    named = re.findall(r"\$\{(?:env\.)?(\w+)", os.fsdecode(b"\n".join(texts)))
    return Access(hosts=hosts, readable=tuple(map(str, files)), env=(*REGISTRY_VARIABLES, "*:_*", *named))
