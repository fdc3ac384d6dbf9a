"""Makes a workspace from the user's present files."""
