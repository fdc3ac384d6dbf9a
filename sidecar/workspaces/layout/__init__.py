"""What one agent sees of the files, and what becomes of its writes."""
