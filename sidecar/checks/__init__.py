"""Verdicts on a snapshot."""
