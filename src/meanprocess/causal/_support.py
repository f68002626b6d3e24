"""How far mediator values lie from all those that the second study saw."""

import numpy as np
from scipy.spatial import KDTree

from meanprocess._types import Array
from meanprocess.embeddings import choose_landmarks

_MOST_REFERENCES, _FEWEST_FOR_SPACING = 300, 10
# In standard deviations. A smooth function is known this far past its last observation.
_MARGIN = 0.25


class Support:
    """The region that a sample covers.

    >>> Support(np.array([[-1.0], [1.0]])).distance(np.array([[0.9], [2.0]]))
    array([0.  , 0.75])
    """

    def __init__(self, seen: Array) -> None:
        self._spread = float(np.sqrt(seen.var(axis=0).mean()))
        seen = seen / self._spread
        self._range = seen.min(axis=0), seen.max(axis=0)
        self._references = tree = KDTree(choose_landmarks(seen, _MOST_REFERENCES))
        # Points lie far apart in many dimensions, so "far" is judged by the study's own spacing.
        spacing = np.quantile(tree.query(tree.data, k=2)[0][:, 1], 0.9) if tree.n >= _FEWEST_FOR_SPACING else 0.0
        self._reach = max(_MARGIN, float(spacing))

    def distance(self, asked: Array) -> Array:
        """How far each row lies outside, in the sample's standard deviations. Zero inside."""
        asked = asked / self._spread
        from_neighbour = self._references.query(asked)[0] - self._reach
        from_range = np.linalg.norm(asked - asked.clip(*self._range), axis=1) - _MARGIN
        return np.asarray(np.maximum(from_neighbour, from_range).clip(min=0))
