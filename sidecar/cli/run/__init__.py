"""`run` and `demo`: children from a terminal."""
