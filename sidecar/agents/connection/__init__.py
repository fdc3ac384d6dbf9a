"""The ACP connection to an engine's process, and its handshake."""
