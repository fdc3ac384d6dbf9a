"""Reads an agent's updates: its prose and tool calls become entries and events."""
