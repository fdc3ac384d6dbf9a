"""The remote end of an environment: it holds a child's workspace, sandbox, keeper, bridge and check."""
