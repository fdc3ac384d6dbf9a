"""The commands that run a project's check with no agent."""
