"""The `sitecustomize` of every Python that the command starts. It waits for unittest, and runs the one that it hides.

Any version of Python must be able to read it, so its types are in comments.
"""

import os
import sys

MYPY = False
if MYPY:
    from typing import Any  # noqa: F401


class _UnittestFinder:
    def find_spec(self, name, path=None, target=None):  # type: (str, Any, Any) -> Any
        if name != "unittest":
            return None
        from importlib.machinery import PathFinder

        spec = PathFinder.find_spec(name, path)  # type: Any
        if spec is None or not hasattr(spec.loader, "get_filename") or hasattr(spec.loader, "archive"):
            return None
        execute = spec.loader.exec_module

        def execute_and_hook(module):  # type: (Any) -> None
            execute(module)
            if self in sys.meta_path:
                sys.meta_path.remove(self)
            try:
                hook = __import__("_acp_sidecar.unittest_hook", fromlist=["install"])
            except Exception:  # the program has taken our folder off its path
                return
            hook.install(module)

        spec.loader.exec_module = execute_and_hook
        return spec


def _run_hidden_module():  # type: () -> None
    here = os.path.dirname(os.path.abspath(__file__))
    places = [(index, folder) for index, folder in enumerate(sys.path) if os.path.abspath(folder) == here]
    for index, _ in reversed(places):
        del sys.path[index]
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if getattr(error, "name", "sitecustomize") != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)
        for index, folder in places:
            sys.path.insert(index, folder)


if __name__ == "sitecustomize":
    if sys.hexversion >= 0x03070000 and not os.environ.get("ACP_SIDECAR_IN_TESTS"):
        sys.meta_path.insert(0, _UnittestFinder())
    _run_hidden_module()
