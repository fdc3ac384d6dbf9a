"""Starts an engine's process, in its sandbox, and shakes hands with it."""
