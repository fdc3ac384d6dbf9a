"""Admits a session's children, and delivers their results."""
