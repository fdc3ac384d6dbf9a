"""Brings a workspace's changes to the project, and takes them back."""
