"""Running a project's own commands, with no agent: its set-up, and a check on a snapshot."""
