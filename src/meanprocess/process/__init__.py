"""The one Gaussian process, observed and queried through embeddings. Internal: use the top-level names."""
