"""The MCP tools through which an agent reaches the pool."""
