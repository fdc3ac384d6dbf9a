"""JSON-RPC over pipes and sockets."""
