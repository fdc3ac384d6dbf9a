"""What is decided before a child starts: its engine, its inputs, its terms, and whether there is room."""
