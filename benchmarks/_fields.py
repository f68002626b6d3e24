"""Fine fields with a known truth, the coarse values made from them, and scores."""

from pathlib import Path

import numpy as np
import xarray as xr


def cell_means(fine, side):
    """Area-weighted means over squares of pixels."""
    area = fine.notnull() * (np.cos(np.radians(fine.lat)) if "lat" in fine.dims else 1)
    cells = dict.fromkeys(fine.dims[-2:], side)
    return ((fine * area).coarsen(cells).sum() / area.coarsen(cells).sum()).rename(fine.name)


def fractal(shape, rng, slope=3.0):
    """A standardised random field whose power falls with frequency to this power."""
    frequency = np.hypot(np.fft.fftfreq(shape[0])[:, None], np.fft.rfftfreq(shape[1]))
    field = np.fft.irfft2(np.fft.rfft2(rng.normal(size=shape)) * (frequency**2 + 1e-4) ** (-slope / 4), shape)
    return (field - field.mean()) / field.std()


def simulated(side, seed=0):
    """A square of simulated temperature, and the terrain under it."""
    rng, axis = np.random.default_rng(seed), np.arange(side) * 1000.0
    height = xr.DataArray(fractal((side, side), rng), {"y": axis, "x": axis}, name="height")
    return (height + 0.4 * np.sin(2 * height) + 0.5 * fractal((side, side), rng, 3.5)).rename("tas"), height


def cloud_top(folder):
    """Cloud-top temperature, its covariates, and cloud-top pressure on the same grid, from cmip6_cloud_top.nc."""
    data = xr.load_dataset(Path(folder) / "cmip6_cloud_top.nc").astype(float)
    pressure = data.ttop.copy(data=np.kron(data.pctisccp, np.ones((3, 3)))).rename("pressure")
    whole_cells = {dim: slice(size // 18 * 18) for dim, size in data.ttop.sizes.items()}
    return data.ttop[whole_cells], data[["orog", "land"]][whole_cells], pressure[whole_cells]


def unmatched(truth, covariates, side, observed):
    """Values for the `observed` cells, and covariates for the rest."""
    pixels = truth.copy(data=np.kron(observed, np.ones((side, side))))
    return cell_means(truth, side).where(observed), covariates.where(pixels == 0)


def rmse(mean, truth):
    return float(np.sqrt(np.nanmean(np.asarray(mean - truth) ** 2)))


def coverage(mean, std, truth):
    """The share of the truth inside the 90% interval."""
    misses = np.asarray(abs(mean - truth) / std)
    return float(np.mean(misses[~np.isnan(misses)] <= 1.645))
