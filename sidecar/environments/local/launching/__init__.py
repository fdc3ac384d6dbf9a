"""From an engine's file to a process: its command line, its variables, its state and its sandbox."""
