"""The runners whose results are read. To add one, write its class and name it here, before the fallback."""

from sidecar.runners.cargo import Cargo
from sidecar.runners.ctest import CTest
from sidecar.runners.go import Go
from sidecar.runners.javascript import Jest, NodeTest, Vitest
from sidecar.runners.junit import JUnit
from sidecar.runners.python import Pytest, Unittest
from sidecar.runners.runner import Runner

RUNNERS: tuple[type[Runner], ...] = (Pytest, Unittest, Vitest, Jest, NodeTest, Go, Cargo, CTest, JUnit)
