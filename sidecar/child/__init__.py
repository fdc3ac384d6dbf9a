"""Runs one child, from its approval to its outcome."""
