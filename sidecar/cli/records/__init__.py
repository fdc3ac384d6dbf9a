"""The commands that work on what is stored: sessions, records and workspaces."""
