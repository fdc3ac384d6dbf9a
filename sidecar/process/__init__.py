"""Process trees: starting one, and seeing that none of it is left."""
