"""Embeddings and Gaussian processes as tools in their own right."""
