"""What is settled before a child starts: its engine, its inputs, its terms, and whether there is room."""
