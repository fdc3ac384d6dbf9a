"""Run `acp-sidecar ARGS` with the platform set to macOS. The real `srt` then confines as it does on Linux."""

# These choose their code by the platform as they are imported, and must keep to Linux.
import asyncio  # noqa: F401
import ctypes  # noqa: F401
import sys
import sysconfig
import urllib.request  # noqa: F401

import psutil  # noqa: F401

sysconfig.get_config_vars()
sys.platform = "darwin"

from sidecar.cli import main  # noqa: E402

main()
