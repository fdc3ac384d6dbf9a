# Each target does its own set-up. Needed: Python 3.11 or later, git and make.
PYTHON ?= $(shell for p in python3 python3.14 python3.13 python3.12 python3.11 python; do \
	$$p -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && { echo $$p; break; }; done)
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt

.PHONY: demo demo-lowest test test-slow test-agents test-editors lint bench

demo: .venv/.runtime
	@$(BIN)/acp-sidecar demo

# The demo, on the lowest version of each dependency that pyproject.toml allows.
demo-lowest: .venv/.test
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python build/lowest
	$(BIN)/uv pip install --quiet --python build/lowest --resolution lowest-direct -r pyproject.toml -e .
	build/lowest/bin/acp-sidecar demo

test: .venv/.test
	$(BIN)/python -m pytest -q -n 4 -m "not slow" $(ARGS)

# Whole jobs with checks, real toolchains and seeded kills.
test-slow: .venv/.test
	$(BIN)/python -m pytest -q -n 4 -m slow $(ARGS)

# The seven real agents and acpx, on a scripted model, in a namespace with loopback only. Linux.
test-agents: .venv/.test
ifdef ARGS
	tests/real/run -n 2 --dist loadfile $(ARGS)
else
	tests/real/run -n 2 --dist loadfile -m "not alone"
	tests/real/run -m alone
endif

# Zed under Xvfb, in the same kind of namespace. Screenshots go to build/zed.
test-editors: .venv/.test
	tests/zed/run $(ARGS)

# Speed, beside the peers. It installs them with the real agents, and runs in the same kind of namespace.
bench: .venv/.test
	agents=$$(tests/real/install "$$ACP_SIDECAR_AGENTS") && PATH="$$agents/bin:$$PATH" \
		npm install --prefix "$$agents/peers" --silent --save-exact --no-audit --no-fund @thinkwell/conductor@0.5.7
	tests/real/isolated -m benchmarks.speed $(ARGS)

lint: .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

# Some systems ship venv without ensurepip; their own pip can fill the gap.
$(BIN)/pip:
	@test -n "$(PYTHON)" || { echo "Python 3.11 or later is needed; name it with: make PYTHON=/path/to/python"; exit 2; }
	$(PYTHON) -m venv .venv || { $(PYTHON) -m venv --without-pip .venv && $(PYTHON) -m pip --python $(BIN)/python install pip; }

.venv/.runtime: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) -e .
	@touch $@

.venv/.test .venv/.lint: .venv/.%: .venv/.runtime
	$(INSTALL) -e '.[$*]'
	@touch $@
