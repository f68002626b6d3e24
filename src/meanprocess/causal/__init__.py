"""Causal effects from one study, or from two that share a mediator. Internal: use the top-level names."""
