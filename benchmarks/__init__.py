"""Benchmarks: the circuit's scores, and speed beside the peers."""
