"""Reaches another machine: one process whose stdio carries an agent, its files and its check."""
