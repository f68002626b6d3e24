"""Rows in groups that are independent of each other: clusters, pairs, blocks and repeated measures."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.linalg import block_diag
from scipy.sparse import csc_array, csr_array, vstack
from scipy.special import gammaln

from meanprocess._types import Array, Indices, Mask
from meanprocess.columns import as_frame, label_text
from meanprocess.errors import InputError
from meanprocess.significance._exchange import (
    MOST_UNITS,
    Comparison,
    Exchange,
    Pairing,
    RowFeatures,
    block_sums,
    rows_by_code,
    signs,
)
from meanprocess.significance._features import Features
from meanprocess.significance._pvalues import LEVEL
from meanprocess.significance._samples import sorted_rows
from meanprocess.significance._scores import sample_contrasts

# Six signs can fall in 32 ways, apart from all changing together.
FEWEST_GROUPS = 6
# From so many groups that span the samples, each counts once. Fewer are blocks, whose rows count one by one.
_FEWEST_FLIPPED = 8
_MOST_TERMS = 256


@dataclass(frozen=True, eq=False)
class Groups(Exchange):
    """Each row's group, counted from zero with no gaps, in the order of the groups' labels."""

    codes: Indices

    @classmethod
    def of(cls, parts: Sequence[Any]) -> Self:
        """From the labels of one sample after another. Several columns make one label together."""
        frames = [as_frame(part, "groups") for part in parts]
        if len({frame.shape[1] for frame in frames}) > 1 or not frames[0].shape[1]:
            raise InputError("`groups` has unlike numbers of columns. Give one label for each row of each sample.")
        labels = np.concatenate([frame.to_numpy(object) for frame in frames])
        if blanks := int(pd.isna(labels).any(axis=1).sum()):
            raise InputError(f"`groups` is blank in {blanks:,} rows. Give each a group, or drop those rows.")
        codes: Indices = np.zeros(len(labels), np.intp)
        for column in labels.T:
            place, found = pd.factorize(column)
            distinct, rank = np.unique([label_text(label) for label in found], return_inverse=True)
            codes = _renumbered(codes * len(distinct) + rank[place])
        return cls(codes)

    def take(self, rows: Indices) -> Self:
        return type(self)(_renumbered(self.codes[rows]))

    def check_samples(self, series: Iterable[tuple[str, Array]], sizes: Sequence[int], n_columns: int) -> None:
        least = self.comparison([np.zeros((size, 1)) for size in sizes], np.random.default_rng(0)).least
        if least > LEVEL:
            raise InputError(
                f"There are too few groups to reach a p-value of {LEVEL}: these {self.codes.max() + 1:,} could give "
                f"{least:.2g} at the least. Give 4 groups or more in each sample, or {FEWEST_GROUPS} pairs."
            )

    def comparison(self, samples: Sequence[Array], rng: np.random.Generator) -> Comparison:
        """Groups that lie in one sample change samples whole. Those that span samples are compared within."""
        points, n_samples = np.concatenate(samples), len(samples)
        sample = np.repeat(np.arange(n_samples), [len(each) for each in samples])
        counts = np.bincount(self.codes * n_samples + sample, minlength=(self.codes.max() + 1) * n_samples)
        counts = counts.reshape(-1, n_samples)
        spans = np.count_nonzero(counts, axis=1) > 1
        correlation = _intraclass_correlation(points, self.codes)
        # Each part is weighted by its precision, so that a few unpaired rows do not drown many close pairs.
        within = 1 / (1 - correlation)
        strata, flipped, words = [], None, []
        if not spans.all():
            strata.append(self._clusters(~spans, counts, correlation))
            words.append(f"permutations of {np.sum(~spans):,} groups")
        if spans.sum() >= _FEWEST_FLIPPED:
            flipped = within * self._differences(spans, counts, sample)
            words.append(f"sign flips of {spans.sum():,} groups")
        elif spans.any():
            order = sorted_rows(points)
            blocks = [order[self.codes[order] == group] for group in np.flatnonzero(spans)]
            strata += [_Stratum.of_rows(rng.permutation(rows), sample, within) for rows in blocks]
            words.append(f"permutations within {spans.sum():,} groups")
        most = max(_FEWEST_FLIPPED, MOST_UNITS // n_samples // max(1, len(strata)))
        return _joined([each.bundled(most) for each in strata], flipped, n_samples, " and ".join(words))

    def pairing(self, variables: Mapping[str, Array], most: int) -> Pairing:
        if (count := int(self.codes.max()) + 1) < FEWEST_GROUPS:
            raise InputError(
                f"There are too few groups to reach a p-value of {LEVEL}: {count}, and it takes {FEWEST_GROUPS}. "
                "To test within so few, give their labels as z to the conditional test."
            )
        return _GroupPairing(rows_by_code(self.codes % _MOST_TERMS), f"{count:,} groups")

    def _clusters(self, chosen: Mask, counts: Indices, correlation: float) -> "_Stratum":
        """The `chosen` groups, each scaled to the same variance whatever its size."""
        sizes, rows = counts[chosen].sum(axis=1), np.flatnonzero(chosen[self.codes])
        scale = 1 / np.sqrt(sizes * (1 + (sizes - 1) * correlation))
        scale *= np.mean(sizes * scale)
        unit = _renumbered(self.codes[rows])
        summing = csr_array((scale[unit], (unit, rows)), shape=(len(sizes), len(self.codes)))
        return _Stratum(summing, counts[chosen].argmax(axis=1))

    def _differences(self, chosen: Mask, counts: Indices, sample: Indices) -> csr_array:
        """For each bundle of `chosen` groups and each sample, the sum of its rows less their own groups' means."""
        n_samples, rows = counts.shape[1], np.flatnonzero(chosen[self.codes])
        n_bundles = min(int(chosen.sum()), _MOST_TERMS, MOST_UNITS // n_samples)
        bundle = _renumbered(self.codes[rows]) % n_bundles
        shares = counts / counts.sum(axis=1, keepdims=True)
        weights = ((sample[rows] == each) - shares[self.codes[rows], each] for each in range(n_samples))
        parts = [csr_array((each, (bundle, rows)), shape=(n_bundles, len(sample))) for each in weights]
        return csr_array(vstack(parts))


@dataclass(frozen=True, eq=False)
class _Stratum:
    """Units that may change samples with each other: their weights on the rows, and the sample of each."""

    summing: csr_array
    sample: Indices

    @classmethod
    def of_rows(cls, rows: Indices, sample: Indices, weight: float) -> Self:
        entries = (np.full(len(rows), weight), (np.arange(len(rows)), rows))
        return cls(csr_array(entries, shape=(len(rows), len(sample))), sample[rows])

    def bundled(self, most: int) -> Self:
        """Up to `most` units for each sample, of equal variance. Independent units, joined, are independent too."""
        turn = pd.Series(self.sample).groupby(self.sample).cumcount().to_numpy() % most
        found, bundle, sizes = np.unique(self.sample * most + turn, return_inverse=True, return_counts=True)
        joining = csr_array((np.sqrt(sizes.mean() / sizes)[bundle], (bundle, np.arange(len(bundle)))))
        return type(self)(joining @ self.summing, found // most)

    def centring(self) -> Array:
        """The projection that takes the stratum's mean out of its units."""
        loading = self.summing.sum(axis=1)
        return np.asarray(np.eye(len(loading)) - np.outer(loading, loading) / (loading @ loading))


def _joined(strata: Sequence[_Stratum], flipped: csr_array | None, n_samples: int, resamples: str) -> Comparison:
    """Permute the units of each stratum, and flip the bundles of `flipped`, which has a row for each in each sample."""
    n_bundles = 0 if flipped is None else flipped.shape[0] // n_samples
    of_flipped = np.repeat(np.arange(n_samples), n_bundles)
    sample = np.concatenate([*(each.sample for each in strata), of_flipped])
    sizes = np.bincount(sample)
    contrasts = sample_contrasts(sizes.tolist())[np.cumsum(sizes) - 1].T

    def draw(rng: np.random.Generator, count: int) -> Array:
        dealt = [contrasts[:, rng.permuted(np.tile(each.sample, (count, 1)), axis=1)] for each in strata]
        turned = contrasts[:, None, of_flipped] * np.tile(signs(rng, count, n_bundles), n_samples)
        return np.concatenate([*dealt, turned], axis=2)

    summing = vstack([each.summing for each in strata] + ([] if flipped is None else [flipped]), format="csc")
    mixing = block_diag(*(each.centring() for each in strata), np.eye(of_flipped.size))
    table = np.array([np.bincount(each.sample, minlength=n_samples) for each in strata]).reshape(-1, n_samples)
    least = _least_pvalue(table, n_bundles)
    return Comparison(csc_array(summing), mixing, contrasts[:, sample], draw, least, resamples)


def _least_pvalue(counts: Indices, n_flipped: int) -> float:
    """The chance that a draw is as good as the observed, for strata with these `counts` of units in each sample.

    >>> round(1 / _least_pvalue(np.array([[4, 4]]), 0)), round(1 / _least_pvalue(np.ones((6, 2), int), 0))
    (35, 32)
    """
    draws = gammaln(counts.sum(axis=1) + 1).sum() - gammaln(counts + 1).sum() + n_flipped * np.log(2)
    # Samples with the same counts may change places, and all signs may change together.
    alike = [2] if n_flipped else list(Counter(map(tuple, counts.T)).values())
    return float(np.exp(gammaln(np.add(alike, 1)).sum() - draws))


def _intraclass_correlation(points: Array, codes: Indices) -> float:
    """The correlation of two rows of one group, by the analysis of variance, averaged over the columns."""
    centred, sizes = points - points.mean(axis=0), np.bincount(codes)
    total = np.sum(centred**2)
    if len(sizes) == len(codes) or total < 1e-12:
        return 0.0
    between = sum(np.bincount(codes, column) ** 2 @ (1 / sizes) for column in centred.T)
    return float(np.clip(1 - (1 - between / total) * (len(codes) - 1) / (len(codes) - len(sizes)), 0, 0.99))


def _renumbered(codes: Indices) -> Indices:
    return np.unique(codes, return_inverse=True)[1]


@dataclass(frozen=True, eq=False)
class _GroupPairing(Pairing):
    """A term for each group, or for each bundle of them."""

    blocks: Sequence[Indices]
    units: str

    @property
    def least(self) -> float:
        return 0.5 ** (len(self.blocks) - 1)

    def terms(self, left: RowFeatures, right: RowFeatures) -> Array:
        return block_sums(self.blocks, left, right)[2]

    def centring_bias(self, left: Features, right: Features) -> Array:
        # Centred sums add up to zero, so those of two groups covary negatively in both variables, and their
        # products positively: by Σ a² · Σ b² / (n² − Σ sizes²) in all.
        a, b, _ = block_sums(self.blocks, left, right)
        sizes = np.array([len(block) for block in self.blocks], np.float64)
        return np.asarray(np.kron(np.sum(a**2, axis=0), np.sum(b**2, axis=0)) / (sizes.sum() ** 2 - sizes @ sizes))
