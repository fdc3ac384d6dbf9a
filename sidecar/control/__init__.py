"""How a shell reaches the children of a running sidecar."""
