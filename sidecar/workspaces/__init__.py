"""Where a child's files change, and how the changes reach the project. All git code is here."""
