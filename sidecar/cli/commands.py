"""The commands and their flags. Each imports its work when it is called, so that `--help` stays quick."""

import sys
from functools import partial
from typing import Any

import click

from sidecar.cli import completion as complete
from sidecar.cli.options import Group
from sidecar.cli.run.parsing import TakesTask
from sidecar.version import __version__

_PATH = click.Path(readable=False)  # for completion alone: the commands word their own errors
_FOLDER = click.Path(readable=False, file_okay=False)
_PROFILES = click.Choice(["balanced", "strict", "off"], case_sensitive=False)
engine_option = partial(click.option, metavar="ENGINE", shell_complete=complete.engine_names)
policy_option = partial(click.option, metavar="NAME_OR_FILE", shell_complete=complete.policy_names)
file_option = partial(click.option, metavar="FILE", type=_PATH)
config_option = file_option("--config", help="Your runtime.json, in place of the usual one.")
child_policy_option = policy_option("--child-policy", help="The children's default policy.")
format_option = click.option(
    "--format", "output", type=click.Choice(["text", "json"]), default="text", help="[default: text]"
)
sandbox_option = click.option(
    "--sandbox",
    type=click.Choice(["auto", "required", "optional", "off"], case_sensitive=False),
    help="Overrides the policy's.",
)
branch_option = click.option("--branch", metavar="NAME", help="Commit to a new branch instead, and change no file.")
message_option = click.option("-m", "--message", metavar="TEXT", help="For the commit of uncommitted work.")
no_check_option = click.option("--no-check", is_flag=True, help="Do not run the check on the merged files.")
record_argument = click.argument("record_id", required=False, metavar="[ID]")


@click.group(cls=Group, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, "--version", message="acp-sidecar %(version)s")
def cli() -> None:
    """Let one coding agent hand work to another, safely.

    New here? Try `acp-sidecar demo`, then `acp-sidecar doctor`. With no command, an editor gets `serve`.
    """
    from sidecar.cli.process import finish_interrupted

    finish_interrupted()


def with_command_first(args: list[str]) -> list[str]:
    """`serve` is the default, and `--config` may come before the command."""
    if args[:1] == ["--config"]:
        skipped = 2
    elif args and args[0].startswith("--config="):
        skipped = 1
    else:
        skipped = 0
    if args[skipped : skipped + 1] and args[skipped] in cli.commands:
        return [args[skipped], *args[:skipped], *args[skipped + 1 :]]
    if not args:
        return ["--help"] if sys.stdin.isatty() else ["serve"]
    if args[0].startswith("-") and args[0] not in ("-h", "--help", "--version"):
        return ["serve", *args]
    return args


@cli.command(cls=TakesTask)
@click.argument("task", nargs=-1)
@engine_option("-e", "--engine", "engines", multiple=True, help="Repeat it to fan out; ENGINE:MODEL picks a model.")
@click.option("--agent", "agents", multiple=True, metavar="'COMMAND'", help="Any ACP agent, by its command line.")
@sandbox_option
@click.option("--cwd", default=".", metavar="FOLDER", type=_FOLDER, help="The project. [default: here]")
@click.option("--circuit", type=_PROFILES, help="How loops are stopped. [default: circuit.profile]")
@click.option("--fork", metavar="ID", help="Start from the history of a record.")
@click.option("--resume", metavar="ID", help="Go on with a plan, as its file now stands.")
@click.option("--dry-run", is_flag=True, help="Only show the order of a plan's tasks.")
@click.option("-y", "--yes", is_flag=True, help="Grant the folders, servers and policies that a plan asks for.")
@click.option("--delegate", is_flag=True, help="Let it start children of its own.")
@click.option("--fail-on-denied", is_flag=True, help="Exit with 5 if any call was refused.")
@file_option("-f", "--file", help="Read the task from a file, or - for stdin; it follows TASK.")
@click.option(
    "--format", "output", type=click.Choice(["text", "json", "quiet"]), default="text", help="[default: text]"
)
@config_option
def run(**flags: Any) -> int:
    """Hand one task to an agent, and print its answer.

    \b
    Exit codes: 0 completed, 1 error, 2 usage or config, 3 time-out, 4 engine unavailable,
    5 denied or policy violation, 6 no progress, 7 a failed check, schema or plan,
    8 a question, 130 interrupted.
    """
    from sidecar.cli.run.command import Flags, new_launch, run_command

    own = Flags(**{name: flags.pop(name) for name in Flags.__annotations__})
    if own.resume:
        from sidecar.cli.control.resume import launch_to_resume

        return run_command(launch_to_resume(own, flags), own)
    return run_command(new_launch(own, flags), own)


@cli.command()
@click.option("--check", "command", metavar="COMMAND", help="The test command. [default: found from the project]")
@click.option("-y", "--yes", is_flag=True, help="Ask nothing, and grant no access.")
@sandbox_option
@config_option
def init(command: str | None, yes: bool, sandbox: str | None, config: str | None) -> int:
    """Find out how this project is tested.

    It proves that, and writes .acp-sidecar.json.
    """
    from sidecar.cli.checking.init import init_command

    return init_command(command, sandbox, config, yes=yes)


@cli.command()
@record_argument
@click.option("--check", "command", metavar="COMMAND", help="[default: the attempt's, or children.check]")
@sandbox_option
@format_option
@config_option
def check(record_id: str | None, command: str | None, sandbox: str | None, output: str, config: str | None) -> int:
    """Run the check with no agent.

    It runs on an attempt, or on a copy of your present files. Exit codes: 0 passed, 7 not passed.
    """
    from sidecar.cli.checking.check import check_command

    return check_command(record_id, command, sandbox, output, config)


@cli.command()
@click.argument("words", nargs=-1, metavar="[ID] [TEXT]...")
@file_option("-f", "--file", help="Read the message from a file, or - for stdin; it follows TEXT.")
@click.option(
    "--format", "output", type=click.Choice(["text", "json", "quiet"]), default="text", help="[default: text]"
)
@file_option("--config", help="Your runtime.json, in place of the one that the child was started with.")
@click.option("--update", is_flag=True, help="First move its worktree onto your present files, with conflicts marked.")
@click.option("--check", metavar="COMMAND", help="Replace its check.")
def send(words: tuple[str, ...], file: str | None, output: str, config: str | None, **how: Any) -> int:
    """Steer a running child, or give a finished one another turn.

    It prints the answer, and exits as `run` does. With no ID it goes to the latest job; quote the text then.
    """
    from sidecar.cli.control.send import send_command

    return send_command(words, file, output, config, **how)


@cli.command()
@record_argument
@click.option(
    "--format", "output", type=click.Choice(["text", "json", "quiet"]), default="text", help="[default: text]"
)
@config_option
def wait(record_id: str | None, output: str, config: str | None) -> int:
    """Follow a job to its end, and answer its questions.

    It exits as `run` would have. Ctrl-C leaves the job running.
    """
    from sidecar.cli.control.wait import wait_command

    return wait_command(record_id, output, config)


@cli.command(hidden=True)
def run_detached() -> int:
    """Run a detached job. `run --detach` starts this."""
    from sidecar.cli.run.owner import run_detached_command

    return run_detached_command()


@cli.command()
@click.argument("record_id", metavar="ID")
def stop(record_id: str) -> int:
    """Stop a running child, or all of a session's. Its work is kept."""
    from sidecar.cli.control.stop import stop_command

    return stop_command(record_id)


@cli.command()
@record_argument
def watch(record_id: str | None) -> int:
    """Follow the running children of all your sidecars, live."""
    from sidecar.cli.control.watch import watch_command

    return watch_command(record_id)


@cli.command()
@engine_option("--lead", help="The agent that you talk to. [default: lead.engine]")
@policy_option("--policy", help="The lead's policy. [default: lead.policy]")
@child_policy_option
@click.option("--login", is_flag=True, help="Log in to the lead instead. Editors run this in a terminal.")
@click.argument("login_args", nargs=-1, metavar="")
@config_option
def serve(login: bool, login_args: tuple[str, ...], **flags: str | None) -> int:
    """Be an ACP agent for an editor, on stdio."""
    from sidecar.cli.serve import login_command, serve_command

    if login_args and not login:
        raise click.UsageError(f"Unexpected argument {login_args[0]!r}.")
    if login:
        return login_command(flags, login_args)
    return serve_command(flags)


@cli.command()
@child_policy_option
@policy_option("--allow-policy", "allowed", multiple=True, help="One more that the agent may pick unasked.")
@config_option
def mcp(config: str | None, child_policy: str | None, allowed: tuple[str, ...]) -> int:
    """Offer the delegation tools to any MCP client, on stdio."""
    from sidecar.cli.serve import mcp_command

    return mcp_command(config, child_policy, allowed)


@cli.command(hidden=True)
def worker() -> int:
    """Run one child for the sidecar at the other end of stdio. An environment starts this."""
    from sidecar.cli.serve import worker_command

    return worker_command()


@cli.command()
@config_option
def demo(config: str | None) -> int:
    """See the whole product at work, with no account."""
    from sidecar.cli.run.demo import demo_command

    return demo_command(config)


@cli.command()
@click.argument("names", nargs=-1, metavar="[ENGINE]...", shell_complete=complete.engine_names)
@click.option("--live", is_flag=True, help="Also send each ready engine one tiny task. This spends a few tokens.")
@click.option("--on", metavar="NAME", help="Check one of your `environments` instead.")
@format_option
@config_option
def doctor(names: tuple[str, ...], live: bool, on: str | None, output: str, config: str | None) -> int:
    """Check the agents, the sandbox, the config and the ledger.

    Each engine is started as a child would be. Without --live it gets no prompt, so nothing is spent.

    \b
    Exit codes: 0 ready, 1 the ledger has a fault, 2 the config has one,
    4 no agent works, or one that is installed or named does not.
    """
    from sidecar.cli.doctor.command import doctor_command

    return doctor_command(names, output, config, on=on, live=live)


@cli.command()
@click.argument("editor", shell_complete=complete.editor_names)
@engine_option("--lead", help="The agent that you talk to. [default: lead.engine]")
@config_option
def setup(editor: str, lead: str | None, config: str | None) -> int:
    """Print the entry that adds the sidecar to an editor.

    EDITOR is zed, jetbrains, avante (or neovim), codecompanion or emacs; or claude or codex, which get the tools over
    MCP. No file is changed.
    """
    from sidecar.cli.setup import setup_command

    return setup_command(editor, lead, config)


@cli.command()
@format_option
@config_option
def engines(output: str, config: str | None) -> int:
    """List the engines, and which are installed."""
    from sidecar.cli.engines import engines_command

    return engines_command(output, config)


@cli.command()
@click.argument("name", required=False, metavar="[NAME_OR_FILE]", shell_complete=complete.policy_names)
@format_option
@config_option
def policies(name: str | None, output: str, config: str | None) -> int:
    """Show what each policy allows, asks and rejects."""
    from sidecar.cli.policies import policies_command

    return policies_command(name, output, config)


@cli.command()
@click.option("--cwd", default=".", metavar="FOLDER", type=_FOLDER, help="The project. [default: here]")
@format_option
@config_option
def roles(cwd: str, output: str, config: str | None) -> int:
    """List the roles that --role can name."""
    from sidecar.cli.roles import roles_command

    return roles_command(cwd, output, config)


@cli.command()
@click.option("--engines", "by_engine", is_flag=True, help="Each engine's attempts, passes, applies, cost and disk.")
@click.option("-n", "--limit", type=click.IntRange(0, 10**9), default=18, help="How many; 0 is all. [default: 18]")
@format_option
@config_option
def status(by_engine: bool, limit: int, output: str, config: str | None) -> int:
    """List the jobs that run, have a question or are unapplied."""
    if by_engine:
        from sidecar.cli.status.engines import engines_command

        return engines_command(output)
    from sidecar.cli.status.jobs import jobs_command

    return jobs_command(limit, output, config)


@cli.command()
@click.option("--cwd", metavar="FOLDER", type=_FOLDER, help="Only those of this folder.")
@click.option("-n", "--limit", type=click.IntRange(0, 10**9), default=30, help="How many; 0 is all. [default: 30]")
@format_option
def sessions(cwd: str | None, limit: int, output: str) -> int:
    """List the stored sessions, newest first."""
    from sidecar.cli.records.sessions import sessions_command

    return sessions_command(cwd, limit, output)


@cli.command()
@record_argument
@click.option("--full", is_flag=True, help="Whole texts, arguments and outputs.")
@file_option("--html", help="Write the verdict, tests, diffs and timeline as one page.")
@format_option
def show(record_id: str | None, output: str, html: str | None, full: bool) -> int:
    """Show what a lead and its children did.

    ID is a job's, an attempt's or a session's. [default: the latest job]
    """
    from sidecar.cli.show import show_command

    return show_command(record_id, output, html, full)


@cli.command()
@record_argument
@click.argument("other_id", required=False, metavar="[OTHER]")
@click.option("--stat", is_flag=True, help="Only sum them up.")
def diff(record_id: str | None, other_id: str | None, stat: bool) -> int:
    """Print an attempt's changes, or how two attempts differ.

    With no ID it takes the best attempt of the latest job that edits.
    """
    from sidecar.cli.records.diff import diff_command

    return diff_command(record_id, other_id, stat)


@cli.command("open")
@record_argument
@sandbox_option
@config_option
def open_shell(record_id: str | None, sandbox: str | None, config: str | None) -> int:
    """Get a shell in an attempt, in its sandbox."""
    from sidecar.cli.opening import open_command

    return open_command(record_id, sandbox, config)


@cli.command()
@record_argument
@click.argument("paths", nargs=-1, metavar="[PATH]...", type=_PATH)
@branch_option
@message_option
@no_check_option
@config_option
def apply(record_id: str | None, config: str | None, **options: Any) -> int:
    """Merge an attempt into the project, all or nothing.

    If the project has changed since the attempt passed, its check first runs on the merged files. If that fails,
    nothing changes, and the exit code is 7.
    """
    from sidecar.cli.landing import apply_command

    return apply_command(record_id, options, config)


@cli.command()
@click.argument("child_ids", nargs=-1, metavar="[ID]...")
@click.option("--passed", is_flag=True, help="From each unapplied job, the attempt that --apply would take.")
@click.option("--retries", default=0, metavar="N", help="Send one that conflicts or fails back to its child first.")
@branch_option
@message_option
@no_check_option
@format_option
@config_option
def land(output: str, config: str | None, **options: Any) -> int:
    """Merge several attempts in order, tested together.

    One that conflicts or breaks a check is set aside, and the rest land. Exit codes: 0 all landed, 7 not all.
    """
    from sidecar.cli.landing import land_command

    return land_command(options, output, config)


@cli.command()
@record_argument
@config_option
def undo(record_id: str | None, config: str | None) -> int:
    """Take back the latest apply, of the project or of one attempt."""
    from sidecar.cli.records.worktrees import undo_command

    return undo_command(record_id, config)


@cli.command()
@click.argument("names", nargs=-1, metavar="[ID]...")
@click.option("--failed", is_flag=True, help="Every attempt of this project that has failed.")
@click.option("--all", "everything", is_flag=True, help="Every unapplied attempt of this project.")
def discard(names: tuple[str, ...], failed: bool, everything: bool) -> int:
    """Throw attempts away, or whole jobs."""
    from sidecar.cli.records.discard import discard_command

    return discard_command(names, failed=failed, everything=everything)


@cli.command()
@click.option("--older-than", "days", type=click.FloatRange(0, 1e5), default=30, metavar="DAYS", help="[default: 30]")
@click.option("--dry-run", is_flag=True, help="Only say what would go.")
def prune(days: float, dry_run: bool) -> int:
    """Remove old sessions, and their worktrees.

    One that is open, or that has unapplied work, is kept. Once a job has an attempt applied, its others go.
    """
    from sidecar.cli.records.prune import prune_command

    return prune_command(days, dry_run)


@cli.command()
@click.argument("file", type=_PATH)
@click.option("--circuit", type=_PROFILES, help="[default: circuit.profile]")
@format_option
@config_option
def replay(file: str, circuit: str | None, output: str, config: str | None) -> int:
    """Run the progress circuit over recorded runs, one a line."""
    from sidecar.cli.records.replay import replay_command

    return replay_command(file, circuit, output, config)


@cli.command()
def schema() -> int:
    """Print the JSON Schema of runtime.json."""
    from sidecar.cli.schema import schema_command

    return schema_command()


@cli.command()
@click.argument("shell", shell_complete=complete.shell_names)
def completion(shell: str) -> int:
    """Print the completion script for bash, zsh or fish.

    \b
    bash:  eval "$(acp-sidecar completion bash)"
    zsh:   eval "$(acp-sidecar completion zsh)"
    fish:  acp-sidecar completion fish | source
    """
    return complete.completion_command(cli, shell)
