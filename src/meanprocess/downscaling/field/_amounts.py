"""Totals and counts. The process models a density, and each cell's amount is shared out in proportion to it."""

import numpy as np
from scipy import sparse, stats
from scipy.special import ndtri, owens_t

from meanprocess._types import Array, Indices, Mask, Matrix
from meanprocess.downscaling._options import Request
from meanprocess.downscaling.field._field import Estimate


def summarise(estimate: Estimate, request: Request) -> dict[str, Array]:
    """The estimate by output suffix, each of shape (n_units, n_slices, n_values)."""
    outputs = {"": estimate.mean()[..., None], "_std": estimate.std()[..., None]}
    if request.quantiles.size:
        outputs["_quantiles"] = estimate.quantiles(request.quantiles)
    if request.draws:
        outputs["_draws"] = estimate.draws()
    return outputs


class Shares:
    """Gives each unit its part of the cells' amounts.

    Parameters
    ----------
    mass : csr_array of shape (n_cells, n_units)
    size : ndarray of shape (n_units,)
        Each unit's whole mass.
    amounts : ndarray of shape (n_cells, n_slices)
        NaN where a cell's amount need not be kept.
    """

    def __init__(self, mass: Matrix, size: Array, amounts: Array, request: Request) -> None:
        self.mass, self.request = mass, request
        self.fixed: Mask = np.isfinite(amounts)
        self.amounts = np.nan_to_num(amounts)
        inside = mass.sum(axis=0)
        self.outside = (size - inside).clip(min=0) if request.extrapolate else np.zeros(size.size)
        # A unit in two nested polygons is counted once, though a sliver between neighbours is not worth losing for.
        self.repeats = np.where(inside > 1.5 * size, inside / size, 1)

    @property
    def free_exposure(self) -> Array:
        """Each unit's mass that lies in no cell with a known amount, by slice."""
        return np.asarray(self.mass.T @ (~self.fixed).astype(np.float64) + self.outside[:, None])

    def totals(self, estimate: Estimate) -> dict[str, Array]:
        outputs = summarise(estimate, self.request)
        density = outputs[""]
        extent, rest = self._extent(density)
        shared: dict[str, Array] = {
            suffix: values * extent + (0 if suffix == "_std" else rest) for suffix, values in outputs.items()
        }
        if self.request.draws:
            extent, rest = self._extent(outputs["_draws"])
            shared["_draws"] = outputs["_draws"] * extent + rest
        return shared

    def _extent(self, density: Array) -> tuple[Array, Array]:
        """The mass to multiply each density by, and what to add, so that cells inside one unit keep their totals."""
        reached, amounts = _product(self.mass, density), self.amounts[..., None]
        scalable = self.fixed[..., None] & (reached * amounts > 0)
        ratio = np.where(scalable, amounts / np.where(scalable, reached, 1), 1)
        missing = np.where(self.fixed[..., None], amounts - ratio * reached, 0)
        missing[np.abs(missing) <= 1e-12 * np.abs(amounts)] = 0
        missing /= self.mass.sum(axis=1).clip(min=1e-300)[:, None, None]
        pieces = self.mass.T / self.repeats[:, None]
        return _product(pieces, ratio) + self.outside[:, None, None], _product(pieces, missing)

    def counts(self, estimate: Estimate, cell_ids: Indices) -> dict[str, Array]:
        """Cases fall multinomially where their number is known, and by Poisson's law elsewhere."""
        rates = summarise(estimate, self.request)
        rate, spread = rates[""][..., 0].clip(min=1e-300), rates["_std"][..., 0]
        pieces = sparse.coo_array(self.mass)
        gather = sparse.csr_array((np.ones(pieces.nnz), (pieces.col, np.arange(pieces.nnz))), (len(rate), pieces.nnz))
        share = pieces.data[:, None] * rate[pieces.col] / (self.mass @ rate)[pieces.row]
        cases = self.amounts[pieces.row]
        log_std = estimate.latent_std * estimate.link.slope(estimate.latent, estimate.latent_std) / rate
        share_variance = _share_variance(share, _contrasts(pieces, share, log_std, estimate.samples))
        exposure = self.free_exposure
        mean = gather @ (cases * share) + exposure * rate
        variance = gather @ (cases * share * (1 - share) + cases * (cases - 1).clip(min=0) * share_variance)
        variance = variance.clip(min=0) + exposure * rate + (exposure * spread) ** 2
        outputs = {"": mean[..., None], "_std": np.sqrt(variance)[..., None]}
        if self.request.quantiles.size:
            most = np.where(exposure > 0, np.inf, gather @ cases)[..., None]
            outputs["_quantiles"] = np.minimum(_count_quantiles(mean, variance, self.request.quantiles), most)
        if self.request.draws:
            outputs["_draws"] = self._count_draws(rates["_draws"], exposure, cell_ids)
        return outputs | {"_rate" + suffix: values for suffix, values in rates.items()}

    def _count_draws(self, rates: Array, exposure: Array, cell_ids: Indices) -> Array:
        rng = np.random.default_rng([self.request.seed, 3, int(cell_ids[0]), len(rates)])
        counts = rng.poisson(np.nan_to_num(rates * exposure[..., None])) + 0 * rates
        for cell, each in zip(*np.nonzero(self.amounts), strict=True):
            entries = slice(*self.mass.indptr[cell : cell + 2])
            units, cases = self.mass.indices[entries], self.amounts[cell, each]
            odds = self.mass.data[entries] * rates[units, each].T.clip(min=1e-200)
            # Seeded by cell, so that chunks agree on it. Fractional cases are whole ones, stretched.
            rng, whole = np.random.default_rng([self.request.seed, 4, cell_ids[cell], each]), max(1, round(cases))
            counts[units, each] += rng.multinomial(whole, odds / odds.sum(axis=1, keepdims=True)).T * (cases / whole)
        return counts


def _contrasts(pieces: sparse.coo_array, share: Array, spread: Array, root: Array) -> Array:
    """The variance of each piece's log rate about its cell's. An error that the whole cell has moves no case."""
    found = np.empty(share.shape)
    for each, own in enumerate(share.T):
        errors = spread[:, [each]].astype(root.dtype) * root
        by_cell = sparse.csr_array((own.astype(root.dtype), pieces.coords), pieces.shape) @ errors
        found[:, each] = np.sum((errors[pieces.col] - by_cell[pieces.row]) ** 2, axis=1)
    return found


def _share_variance(share: Array, contrast: Array) -> Array:
    """That of Φ(normal) with this mean. It is share² × contrast while that is small, and never over a coin's."""
    probit = ndtri(share.clip(1e-12, 1 - 1e-12))
    variance = contrast * (share / stats.norm.pdf(probit)) ** 2
    return np.asarray(share * (1 - share) - 2 * owens_t(probit, 1 / np.sqrt(1 + 2 * variance))).clip(min=0)


def _product(matrix: Matrix, values: Array) -> Array:
    return np.asarray(matrix @ values.reshape(len(values), -1)).reshape(-1, *values.shape[1:])


def _count_quantiles(mean: Array, variance: Array, levels: Array) -> Array:
    """From the binomial or negative binomial law with these moments."""
    mean, variance = mean[..., None], variance[..., None]
    centre = mean.clip(min=1e-12)
    dispersion = variance / centre
    success = 1 / dispersion.clip(min=1 + 1e-6)
    wide = stats.nbinom.ppf(levels, centre * success / (1 - success), success)
    trials = np.ceil(centre / (1 - dispersion.clip(max=1 - 1e-6)))
    narrow = stats.binom.ppf(levels, trials, centre / trials)
    return np.where(variance <= 1e-12 * centre, mean, np.where(dispersion > 1, wide, narrow))
