"""This machine as an environment. A worker is one of these behind a connection."""
