"""`acp-sidecar init`: find out how a project is tested, prove it, and keep that in the project's own file."""

import shlex
from dataclasses import replace
from pathlib import Path

import anyio
import click

from sidecar.base import folders
from sidecar.base.errors import ConfigError
from sidecar.base.redact import masked
from sidecar.base.text import one_line, printable
from sidecar.checks.standalone import StandaloneCheck
from sidecar.cli.checking.check import check_of_present_files, verdict_words
from sidecar.cli.flags import configured
from sidecar.config.loading import layered
from sidecar.config.models import Config
from sidecar.config.project_file import FILE_NAME, ProjectFile, ProjectSettings
from sidecar.environments.local.launching.confinement import sandbox_under
from sidecar.permissions.policy import Access
from sidecar.pool.admission.granting import WORKTREE_POLICY
from sidecar.toolchains import detection
from sidecar.toolchains.project import Project
from sidecar.workspaces.git import run_git, top_of

_MOST_TRIALS = 8
_SHOWN_LINES = 15
_QUESTIONS = {
    "hosts": "Let children and checks reach {}?",
    "readable": "Let children and checks read {}? What a child reads can go to its provider.",
    "env": "Give children and checks the value of {}? What a child reads can go to its provider.",
}


def init_command(command: str | None, sandbox: str | None, config_file: str | None, *, yes: bool) -> int:
    cwd = folders.project_folder(".").resolve()
    top = top_of(cwd)
    config = configured(config_file, folder=str(top), sandbox=sandbox)
    found = ProjectFile.in_folder(top)
    if found and not found.is_accepted and not _is_wanted(found, yes=yes):
        return 0
    dialogue = _Dialogue(found or ProjectFile(top, ProjectSettings()), config, yes=yes)
    folder = "/".join(cwd.relative_to(top).parts)
    dialogue.find_commands(command, folder, is_new=found is None)
    if found is None:
        dialogue.offer_known_access(folder)
    dialogue.prove()
    file = dialogue.file
    if file != found:
        file.path.write_text(file.text(), encoding="utf-8")
    file.accept()
    done = "Accepted" if file == found else "Wrote"
    _say(f"{done} {file.path}. Commit it to share it; each user accepts it by `init`.")
    return 0


def _is_wanted(file: ProjectFile, *, yes: bool) -> bool:
    """Show a file that came with the project, before any of it runs."""
    _say(f"{file.path} says:\n{file.text()}")
    if not yes and _confirm("Accept these settings?"):
        return True
    if yes and file.settings.access == Access():
        return True
    cause = ""
    if yes:
        cause = "It grants access, which --yes never accepts. Run `acp-sidecar init` without it. "
    _say(f"{cause}{FILE_NAME} is left as it is, and is ignored until you accept it.")
    return False


class _Dialogue:
    def __init__(self, file: ProjectFile, config: Config, *, yes: bool) -> None:
        self.file = file
        self._config = config
        self._yes = yes
        self._project = Project(file.top, file.top)
        self._offered: set[tuple[str, str]] = set()

    def _set(self, **settings: object) -> None:
        self.file = replace(self.file, settings=self.file.settings.model_copy(update=settings))

    def find_commands(self, command: str | None, folder: str, *, is_new: bool) -> None:
        known = self.file.settings.check or self._config.children.check
        place = ""
        if detection.test_command(self._project, folder):
            place = folder
        if command:
            check = _from_top(command, folder)
        else:
            check = known or _from_top(detection.test_command(self._project, place), place)
            if not (self._yes or self.file.settings.check):
                check = _ask("Which command runs the tests?", check)
        if not (check and check.strip()):
            raise ConfigError("no test command was found in this project; name it: acp-sidecar init --check COMMAND")
        self._set(check=check)
        if is_new and not self._config.children.worktree_setup:
            sandbox, _ = anyio.run(sandbox_under, self._config.policy(WORKTREE_POLICY))
            has_ignored = bool(sandbox and sandbox.overlays)
            setup = _from_top(detection.setup_command(self._project, place, has_ignored=has_ignored), place)
            if setup and (self._yes or _confirm(f"Set up each worktree with `{setup}`?", default=True)):
                self._set(worktree_setup=setup)

    def offer_known_access(self, folder: str) -> None:
        for service in detection.services(self._project, folder):
            self._offer("hosts", service, "Your variables name this service.")
        for host in detection.registries(self._project, folder):
            self._offer("hosts", host, "Packages come from there, so a child needs it to add one.")

    def prove(self) -> None:
        """Run the check on a copy, and again after each access that is granted for it."""
        for _ in range(_MOST_TRIALS):
            settings = self.file.settings
            assert settings.check
            _say(f"Running `{settings.check}` on a copy of your files, as it would run for a child...")
            config = layered(self._config, self.file.layer_in(self.file.top), FILE_NAME)
            check = check_of_present_files(settings.check, config, self.file.top)
            if check.verdict.has_passed:
                return _say(verdict_words(check))
            _say("\n".join([*check.verdict.run.output.text().splitlines()[-_SHOWN_LINES:], verdict_words(check)]))
            if not self._offer_what_it_lacked(check):
                break
        _say("\n".join(check.verdict.all_notes))
        _say("If it fails in your own checkout too, nothing is amiss. `acp-sidecar check` runs it again.")

    def _offer_what_it_lacked(self, check: StandaloneCheck) -> bool:
        lacked = [("hosts", host) for host in dict.fromkeys([*check.verdict.run.services, *check.refused_hosts])]
        lacked += [(each.key, each.item) for each in check.verdict.run.lacked]
        if sum(self._offer(key, item, "The check was refused that.") for key, item in lacked):
            return True
        used = (name for name in check.verdict.run.withheld if _is_named_in(self.file.top, name))
        return sum(self._offer("env", name, "The check did not get it, and the project names it.") for name in used) > 0

    def _offer(self, key: str, item: str, reason: str) -> bool:
        """Whether the user has granted it just now."""
        access = self.file.settings.access
        if (key, item) in self._offered or item in getattr(self._config.children.access.joined(access), key):
            return False
        self._offered.add((key, item))
        if self._yes:
            _say(f"Not granted under --yes: {one_line(item)}. {reason}")
            return False
        if not _confirm(f"{_QUESTIONS[key].format(one_line(item))} {reason}"):
            return False
        self._set(access=access.joined(Access.model_validate({key: [item]})))
        return True


def _is_named_in(top: Path, variable: str) -> bool:
    """By a tracked file that is no document and no workflow."""
    left_out = (":!*.md", ":!*.rst", ":!.github", ":!docs")
    return bool(run_git(top, "grep", "-lIwF", "-e", variable, "--", *left_out, ok=(0, 1)))


def _from_top(command: str | None, folder: str) -> str | None:
    if command and folder:
        return f"cd {shlex.quote(folder)} && {command}"
    return command


def _say(words: str) -> None:
    if words:
        print(printable(masked(words)), flush=True)


def _confirm(question: str, *, default: bool = False) -> bool:
    try:
        return click.confirm(printable(question), default=default)
    except click.Abort as error:
        raise _unanswered(error) from None


def _ask(question: str, default: str | None) -> str:
    """A yes is taken for the default, since it answers the other questions."""
    try:
        answer: str = click.prompt(question, default=default and printable(default))
    except click.Abort as error:
        raise _unanswered(error) from None
    if default and answer.strip().lower() in ("y", "yes"):
        return default
    return answer


def _unanswered(error: click.Abort) -> BaseException:
    if isinstance(error.__context__, EOFError):
        return ConfigError("nothing was written: there is nobody to answer. Run this in a terminal, or add --yes")
    return KeyboardInterrupt()
