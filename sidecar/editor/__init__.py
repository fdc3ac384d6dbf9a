"""The ACP server that an editor talks to."""
