"""`meanprocess demo`: examples that need no download."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from meanprocess.cli import _flags
from meanprocess.cli.maps import save_picture
from meanprocess.io import PICTURES, Output, staged

if TYPE_CHECKING:
    import numpy as np

_ROWS, _COLUMNS, _CELL_SIDE, _STATIONS = 256, 320, 16, 40


def demo(
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The map's picture. The curve's goes beside it.")
    ] = Path("meanprocess-demo.png"),
    seed: _flags.Seed = 0,
) -> None:
    """Run small examples whose truth is known, and draw them."""
    from meanprocess.cli.demo._statin import statin

    curve = output.with_stem(f"{output.stem}-statin")
    with staged(Output(output, PICTURES), Output(curve, PICTURES), inputs=[]) as (map_draft, curve_draft):
        assert map_draft and curve_draft
        _terrain(map_draft, seed)
        print()
        statin(curve_draft, seed)
    print(f"\nPictures: {output} and {curve}")


def _terrain(picture_path: Path, seed: int) -> None:
    import numpy as np
    import pandas as pd
    import xarray as xr
    from matplotlib.cbook import get_sample_data
    from scipy.ndimage import zoom

    from meanprocess import MapModel
    from meanprocess.maps import result_picture

    sample: dict[str, np.ndarray] = get_sample_data("jacksboro_fault_dem.npz")  # type: ignore[assignment]
    height = sample["elevation"][:_ROWS, :_COLUMNS].astype(float)
    # The file's "ymin" is its northern edge.
    lat, lon = (
        sample["ymin"] - sample["dy"] * (np.arange(_ROWS) + 0.5),
        sample["xmin"] + sample["dx"] * (np.arange(_COLUMNS) + 0.5),
    )
    elevation = xr.DataArray(height, {"lat": lat, "lon": lon}, name="elevation")

    # Air cools with height, cold air pools in the valleys, and weather adds what no covariate explains.
    rng = np.random.default_rng(seed)
    truth = 18 - 0.0065 * elevation - 2 * np.exp((height.min() - elevation) / 80) + 0.5 * _weather(rng, height.shape)
    # The coarse product is too warm, and more so in the east. The stations are right, but for a small error.
    product = truth + 1.5 + xr.DataArray(np.linspace(-0.5, 0.5, lon.size), {"lon": lon})
    coarse = product.coarsen(lat=_CELL_SIDE, lon=_CELL_SIDE).mean().rename("temperature").assign_attrs(units="°C")
    rows, columns = rng.integers(height.shape, size=(_STATIONS, 2)).T
    readings = truth.to_numpy()[rows, columns] + rng.normal(0, 0.1, _STATIONS)
    stations = pd.DataFrame({"lon": lon[columns], "lat": lat[rows], "temperature": readings})

    model = MapModel().fit(coarse, elevation, stations=stations)
    result = model.predict()
    error = (result["temperature"] - truth).to_numpy()
    covered = np.mean(np.abs(error) <= 1.645 * result["temperature_std"].to_numpy())
    cubic = zoom(coarse.to_numpy(), _CELL_SIDE, order=3, mode="nearest", grid_mode=True)
    shifted = cubic + np.mean(readings - cubic[rows, columns])
    print(
        f"Downscaling: a simulated temperature on real terrain, from {coarse.size} biased cells and {_STATIONS} "
        f"stations to {height.size:,} pixels"
    )
    print(f"  error (RMSE), cubic interpolation  {np.sqrt(np.mean((cubic - truth.to_numpy()) ** 2)):.2f} °C")
    print(f"    shifted to match the stations    {np.sqrt(np.mean((shifted - truth.to_numpy()) ** 2)):.2f} °C")
    print(f"  error (RMSE), meanprocess          {np.sqrt(np.mean(error**2)):.2f} °C")
    print(f"  truth inside the 90% interval      {covered:.0%} of pixels")
    save_picture(result_picture(model, result, title="A simulated temperature on real terrain"), picture_path)


def _weather(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """A field of unit variance that is rough at every scale, with the spectrum of turbulence (Kolmogorov's)."""
    import numpy as np

    # Twice the size, so that opposite edges are not alike.
    wide = [2 * size for size in shape]
    frequency = np.hypot(np.fft.fftfreq(wide[0])[:, None], np.fft.rfftfreq(wide[1])).clip(min=1 / max(shape))
    field = np.fft.irfft2(np.fft.rfft2(rng.normal(size=wide)) * frequency ** (-4 / 3))[: shape[0], : shape[1]]
    return np.asarray((field - field.mean()) / field.std())
