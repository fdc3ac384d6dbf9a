"""`acp-sidecar setup`: the entry that makes an editor, or an agent's MCP client, start the sidecar."""

import json
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass

from sidecar.base import folders
from sidecar.base.errors import ConfigError, unknown
from sidecar.cli.flags import configured
from sidecar.cli.programs import as_typed, off_path, own_command, program_of
from sidecar.config.models import Config
from sidecar.environments.local.launching.variables import variables_used_by
from sidecar.session.commands import COMMANDS


@dataclass(frozen=True)
class _Entry:
    name: str
    command: str
    args: list[str]
    env: dict[str, str]
    keys: list[str]
    """The names of the variables that the engines go by. Their values are never printed."""

    @property
    def server(self) -> dict[str, object]:
        return {"command": self.command, "args": self.args, "env": self.env}


def _quoted(value: object) -> str:
    """A JSON string is also one in TOML, Lua and Emacs Lisp."""
    return json.dumps(value, ensure_ascii=False)


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, indent=2)


def _zed(entry: _Entry) -> str:
    return _json({"agent_servers": {entry.name: {"type": "custom", **entry.server}}})


def _jetbrains(entry: _Entry) -> str:
    return _json({"agent_servers": {entry.name: entry.server}})


def _assignments(env: dict[str, str]) -> str:
    return ", ".join(f"{name} = {_quoted(value)}" for name, value in env.items())


def _avante(entry: _Entry) -> str:
    """It passes on no variable but those named, puts its own PATH first, and knows no command that it is not told."""
    if sys.platform == "win32":
        start = [entry.command]
    else:
        start = ["env", f"PATH={entry.env['PATH']}", entry.command]
    commands = "".join(
        f"    {{ name = {_quoted(name)}, description = {_quoted(words)}, details = {_quoted(words)} }},\n"
        for name, (_, words) in COMMANDS.items()
    )
    return f"""\
require("avante").setup({{
  provider = {_quoted(entry.name)},
  behaviour = {{ auto_approve_tool_permissions = false }}, -- else every question is answered with yes
  acp_providers = {{
    [{_quoted(entry.name)}] = {{
      command = {_quoted(start[0])},
      args = {{ {", ".join(map(_quoted, [*start[1:], *entry.args]))} }},
      env = vim.tbl_extend("force", vim.fn.environ(), {{ {_assignments(entry.env)} }}),
    }},
  }},
  slash_commands = {{
{commands}  }},
}})"""


def _codecompanion(entry: _Entry) -> str:
    """Its adapter for OpenCode is plain ACP."""
    return f"""\
require("codecompanion").setup({{
  adapters = {{ acp = {{ [{_quoted(entry.name)}] = function()
    return require("codecompanion.adapters").extend("opencode", {{
      name = {_quoted(entry.name)},
      formatted_name = {_quoted(entry.name)},
      commands = {{ default = {{ {", ".join(map(_quoted, [entry.command, *entry.args]))} }} }},
      env = {{ {_assignments(entry.env)} }},
    }})
  end }} }},
  interactions = {{ chat = {{ adapter = {_quoted(entry.name)} }} }},
}})"""


def _emacs(entry: _Entry) -> str:
    name = _quoted(entry.name)
    prompt = _quoted(f"{entry.name}> ")
    return f"""\
(add-to-list 'agent-shell-agent-configs
  (agent-shell-make-agent-config
    :identifier (intern {name}) :mode-line-name {name} :buffer-name {name}
    :shell-prompt {prompt} :shell-prompt-regexp (regexp-quote {prompt})
    :client-maker (lambda (buffer)
                    (agent-shell--make-acp-client
                      :command {_quoted(entry.command)}
                      :command-params '({" ".join(map(_quoted, entry.args))})
                      :environment-variables '({" ".join(_quoted("=".join(pair)) for pair in entry.env.items())})
                      :context-buffer buffer))))"""


def _claude(entry: _Entry) -> str:
    return _json({"type": "stdio", **entry.server})


def _codex(entry: _Entry) -> str:
    """Codex gives an MCP server only the variables that its entry names."""
    return f"""\
[mcp_servers.{entry.name}]
command = {_quoted(entry.command)}
args = {_quoted(entry.args)}
env = {{ {_assignments(entry.env)} }}
env_vars = {_quoted(entry.keys)}"""


@dataclass(frozen=True)
class _Target:
    write: Callable[[_Entry], str]
    where: str
    command: str = "serve"


TARGETS = {
    "zed": _Target(_zed, "Merge this into Zed's settings.json, then pick {name} for a new thread in the agent panel."),
    "jetbrains": _Target(_jetbrains, "Merge this into ~/.jetbrains/acp.json, then pick {name} in the AI chat."),
    "avante": _Target(_avante, "Merge this into avante.nvim's setup in your init.lua."),
    "codecompanion": _Target(_codecompanion, "Merge this into CodeCompanion's setup in your init.lua."),
    "neovim": _Target(_avante, "This is for avante.nvim, in your init.lua. There is `setup codecompanion` too."),
    "emacs": _Target(_emacs, "This is for agent-shell: put it in your init.el, after (require 'agent-shell)."),
    "claude": _Target(_claude, 'Add it with: claude mcp add-json --scope user {name} "$({again})"', "mcp"),
    "codex": _Target(_codex, "Add this to ~/.codex/config.toml.", "mcp"),
}


def setup_command(editor: str, lead: str | None, file: str | None) -> int:
    target = TARGETS.get(editor.strip().lower())
    if target is None:
        raise ConfigError(unknown("editor", editor, TARGETS))
    if lead and target.command == "mcp":
        raise ConfigError(f"--lead is for editors; with this entry {editor} itself is the lead")
    config = configured(file, lead=lead)
    command, *args = own_command()
    if lead:
        args += [target.command, "--lead", lead]
    else:
        args.append(target.command)
    named = []
    if file or os.environ.get("ACP_SIDECAR_CONFIG"):
        named = ["--config", str(config.files[0])]
    env = {"PATH": _search_path(config)}
    if os.environ.get("ACP_SIDECAR_STATE"):
        env["ACP_SIDECAR_STATE"] = str(folders.state_folder())
    keys = sorted({name for spec in config.engines.values() for name in variables_used_by(spec)})
    entry = _Entry(f"sidecar-{lead}" if lead else "sidecar", command, args + named, env, keys)
    print(target.write(entry), flush=True)
    print("\n" + target.where.format(name=entry.name, again=as_typed("setup", editor, *named)), file=sys.stderr)
    if not any(program_of(spec) or off_path(spec) for spec in config.engines.values() if spec.auto):
        print(f"No agent is installed yet: see `{as_typed('doctor')}`, then print the entry again.", file=sys.stderr)
    return 0


def _search_path(config: Config) -> str:
    """All of this shell's PATH, since agents run the project's tools too, after the folders of agents that it misses.

    Those come first because the Node that an agent was installed with lies beside it.
    """
    missed = [os.path.dirname(found) for spec in config.engines.values() if (found := off_path(spec))]
    searched = [each for each in os.get_exec_path() if os.path.isabs(each) and os.path.isdir(each)]
    lasting = [os.path.realpath(each) if "fnm_multishells" in each else each for each in searched]  # one per shell
    return os.pathsep.join(dict.fromkeys([*missed, *lasting]))
