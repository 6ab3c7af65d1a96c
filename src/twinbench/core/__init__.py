"""Plumbing that knows nothing of environments or benchmarks."""
