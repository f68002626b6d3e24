"""Distributions as weighted points, and the inner products between them. Internal: use the top-level names."""
