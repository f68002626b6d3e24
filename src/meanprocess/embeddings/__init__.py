"""Distributions as weighted points, and the inner products between them. Internal: use the top-level names."""

from meanprocess.embeddings._batch import Embeddings, bag_weights
from meanprocess.embeddings._landmarks import Nystroem, choose_landmarks, even_rows, herd
from meanprocess.embeddings._pairwise import inner, inner_gradient, squared_norms, squared_norms_gradient
from meanprocess.embeddings._quadrature import Quadrature, halvings

__all__ = [
    "Embeddings",
    "Nystroem",
    "Quadrature",
    "bag_weights",
    "choose_landmarks",
    "even_rows",
    "halvings",
    "herd",
    "inner",
    "inner_gradient",
    "squared_norms",
    "squared_norms_gradient",
]
