"""pytest and unittest. Both load their hooks from a folder on PYTHONPATH."""

import os
import shutil
from collections.abc import Iterable

from sidecar.runners.runner import EnvPrefix, Runner

_MISSING_NAME = (
    r"\b(?:NameError|ModuleNotFoundError): |ImportError: cannot import name|unexpected keyword argument"
    r"|AttributeError: (?!'(?:NoneType|bool|int|float|str|bytes|list|tuple|dict|set)' object)"
    r".*(?:has no|does not have the) attribute|fixture '\w+' not found"
)
_TOX_SECTIONS = ("testenv", "tool.tox.env_run_base")


class Pytest(Runner):
    name = "pytest"
    commands = ("pytest", "py.test")
    missing_name = _MISSING_NAME

    def install(self) -> Iterable[EnvPrefix]:
        """An entry point stays silent where PYTHONPATH is replaced. PYTEST_PLUGINS would end the run there."""
        package = self.context.hooks / "acp_sidecar_report-1.dist-info"
        package.mkdir()
        (package / "METADATA").write_text("Metadata-Version: 2.1\nName: acp-sidecar-report\nVersion: 1\n")
        (package / "entry_points.txt").write_text("[pytest11]\nacp_sidecar_report = _acp_sidecar.pytest_plugin\n")
        yield EnvPrefix("PYTHONPATH", str(self.context.hooks), os.pathsep)
        yield EnvPrefix("TOX_OVERRIDE", ";".join(f"{name}.pass_env+=PYTHONPATH" for name in _TOX_SECTIONS), ";")


class Unittest(Runner):
    name = "unittest"
    commands = ("unittest", "manage.py test", "django test", "django-admin test")
    missing_name = _MISSING_NAME

    def install(self) -> Iterable[EnvPrefix]:
        hooks = self.context.hooks
        shutil.copyfile(hooks / "_acp_sidecar" / "startup.py", hooks / "sitecustomize.py")
        yield EnvPrefix("PYTHONPATH", str(hooks), os.pathsep)
