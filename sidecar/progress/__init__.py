"""The progress circuit: steps in, verdicts out. Pure."""
