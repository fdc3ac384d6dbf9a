"""`send`, `stop` and `watch`: the children of any sidecar, from a shell."""
