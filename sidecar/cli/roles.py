"""`acp-sidecar roles`: the roles that can be named here, and the files that cannot be used."""

import json

from sidecar.base import folders
from sidecar.base.jsonio import Json
from sidecar.base.text import one_line, printable
from sidecar.brief.roles import Role, roles_for
from sidecar.cli.flags import configured
from sidecar.cli.process import complain
from sidecar.cli.tables import table


def roles_command(cwd: str, output: str, file: str | None) -> int:
    roles = roles_for(configured(file, folder=cwd), folders.project_folder(cwd)).values()
    usable = [role for role in roles if not role.fault]
    if output == "json":
        print(*(json.dumps(_facts(role), default=str) for role in usable), sep="\n")
    else:
        print(table(["ROLE", "DESCRIPTION"], [[role.name, one_line(role.description, 90)] for role in usable]))
        for role in usable:
            if not role.source.startswith(str(folders.shipped() / "roles")) or " + " in role.source:
                ignored = ""
                if role.ignored:
                    ignored = f" (ignored: {one_line(', '.join(role.ignored), 200)})"
                print(printable(f"  {role.name} is from {role.source}{ignored}"))
    for role in roles:
        if role.fault:
            complain(role.fault)
    return 0


def _facts(role: Role) -> Json:
    options = {name.rstrip("_"): value for name, value in role.options.items()} | role.brief.wishes
    facts = {"role": role.name, "description": role.description, "source": role.source, "prompt": role.brief.prompt}
    return facts | {"options": options, "readsOnly": role.reads_only, "ignored": role.ignored}
