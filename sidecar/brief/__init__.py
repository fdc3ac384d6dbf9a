"""What a child is given besides its task: a role's words, attachments, MCP servers and a schema."""
