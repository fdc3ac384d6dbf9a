"""Configuration: the models, and loading them in layers."""
