"""What a check sees of a child's work, and what that work does to the tests."""
