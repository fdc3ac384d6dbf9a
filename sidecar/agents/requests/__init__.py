"""Answers an agent's requests: permissions, files and terminals."""
