"""How the files are shown to one agent: its layers, its fence, and the stand-ins for secrets."""
