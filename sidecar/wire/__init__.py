"""The wire: framing, JSON-RPC peers, processes and the sandbox."""
