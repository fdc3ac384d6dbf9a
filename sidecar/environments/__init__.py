"""Where agents and commands run. `protocol.py` is all that the packages above need to know of that."""
