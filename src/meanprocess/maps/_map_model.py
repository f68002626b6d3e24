"""`MapModel` and `downscale`: the door for maps."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from meanprocess._threads import counting, threads
from meanprocess._types import Seed
from meanprocess.downscaling import (
    Explanation,
    Model,
    Request,
    Values,
    WholeField,
    bias_suffixes,
    checked_method,
    condition,
    fit,
    warn_of_shift,
)
from meanprocess.errors import InputError, listing, warn
from meanprocess.io import station_table
from meanprocess.kernels import Kernel
from meanprocess.maps import _saved
from meanprocess.maps._aggregate import aggregate_field
from meanprocess.maps._cokriging import Guides, check_steady, mapping, only_at_stations, own_problem
from meanprocess.maps._domain import MapDomain
from meanprocess.maps._fine import Fine
from meanprocess.maps._points import own_covariates
from meanprocess.maps._problem import Data, Known, MapProblem, Options, Unstated, read_problem
from meanprocess.maps._result import Canvas, build_result, joined
from meanprocess.maps._samples import as_places, prepared
from meanprocess.maps._sites import read_at

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_VALUES_IN_MEMORY = 1_000_000_000
_EARTH_RADIUS_KM = 6371.0
_MEAN = Unstated("mean")
# Covariates this far outside the range that was learned from, in halves of it, get a warning.
_WORRYING_EXCESS = 1.0

# The least and the greatest value of each covariate.
Ranges = Mapping[str, tuple[float, float]]


@dataclass(frozen=True, eq=False)
class Fitted:
    """A problem, and a field for each of its scenes."""

    problem: MapProblem
    fields: list[WholeField]
    record: dict[str, Any]

    @property
    def model(self) -> Model:
        return self.fields[0].model

    @property
    def ranges(self) -> list[Ranges]:
        return [field.domain.survey.ranges for field in self.fields]

    @cached_property
    def explanation(self) -> Explanation:
        return Explanation(self.fields[0], self.problem.problem.columns)


class MapModel(BaseEstimator):  # type: ignore[misc]
    """A fitted map that can be read at sites, summed over regions, explained, saved and applied again.

    The options are those of `downscale`, whose data go to `fit`.

    Examples
    --------
    >>> y, x = np.arange(24.0), np.arange(24.0)
    >>> height = xr.DataArray(1000 + 300 * np.sin(y[:, None] * x), {"y": y, "x": x}, name="height")
    >>> coarse = (15 - 0.006 * height).rename("tas").coarsen(y=3, x=3).mean()
    >>> model = MapModel().fit(coarse, height)
    >>> float(model.explain().slope["height"].round(3))
    -0.006
    >>> model.at(pd.DataFrame({"x": [0.0], "y": [5.0]}))["tas"].round(1).tolist()
    [9.0]
    """

    def __init__(
        self,
        *,
        value: str | None = None,
        covariates: Sequence[str] | str | None = None,
        labels: Sequence[str] | str = (),
        kind: str = _MEAN,
        weights: Any = None,
        bounds: Sequence[float | None] | None = None,
        noise: Any = 0.0,
        bias: Any = "auto",
        footprint: Any = "auto",
        extrapolate: bool = False,
        method: str = "auto",
        paired: bool | str = "auto",
        kernel: Kernel | None = None,
        random_state: Seed = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.value, self.covariates, self.labels, self.kind, self.weights = value, covariates, labels, kind, weights
        self.bounds, self.noise, self.bias, self.extrapolate, self.method = bounds, noise, bias, extrapolate, method
        self.kernel, self.random_state, self.n_jobs = kernel, random_state, n_jobs
        self.footprint, self.paired = footprint, paired

    def _options(self, **given: Any) -> Options:
        options = {name: getattr(self, name) for name in Options._fields}
        options |= {name: each for name, each in given.items() if each is not None}
        return Options(**options)._replace(method=checked_method(self.method))

    def fit(
        self,
        coarse: Any,
        fine: Any = None,
        *,
        stations: Any = None,
        history: Any = None,
        mediator: Any = None,
        value: str | None = None,
        covariates: Sequence[str] | str | None = None,
        labels: Sequence[str] | str | None = None,
        weights: Any = None,
        noise: Any = None,
        progress: Callable[[float], None] | None = None,
    ) -> Self:
        """Learn from the data. The options that name or hold data may be given here too.

        `progress`, here and in the methods that predict, is called with the share of the work that is done.
        """
        options = self._options(value=value, covariates=covariates, labels=labels, weights=weights, noise=noise)
        with threads(self.n_jobs):
            return self._fit(Data(coarse, fine, stations, history, mediator), options, progress=progress)

    def _fit(
        self,
        data: Data,
        options: Options,
        check: Callable[[MapProblem], None] | None = None,
        progress: Callable[[float], None] | None = None,
    ) -> Self:
        data, plain = prepared(data, options)
        guides = {name: MapModel(n_jobs=self.n_jobs) for name in only_at_stations(data, plain)}
        for name, guide in guides.items():
            with mapping(name):
                guide._fit(*own_problem(name, data, plain), check_steady)
        problem = self._read(data, plain, guides)
        if check:
            check(problem)
        progress = progress or (lambda share: None)
        fields = fit(problem.problem, options.method, self.kernel, progress)
        progress(1.0)
        self._saved = _saved.Saved.of(fields[0].model, problem, options, data, self.kernel)
        self._saved = replace(self._saved, guides={name: guide._saved for name, guide in guides.items()})
        self._keep(problem, fields, options)
        return self

    def _read(
        self, data: Data, options: Options, guides: dict[str, MapModel], known: Known | None = None
    ) -> MapProblem:
        self._guides = Guides(guides)
        return replace(read_problem(*self._guides.given(data, options), known), template=data.fine)

    def _keep(self, problem: MapProblem, fields: list[WholeField], options: Options) -> None:
        self._fitted, self._weights = Fitted(problem, fields, self._saved.options), options.weights
        self.name_, self.paired_ = problem.name, self._saved.options.get("paired")

    def _require_fit(self) -> Fitted:
        if not hasattr(self, "_fitted"):
            cure = "It holds no data: call condition." if hasattr(self, "_saved") else "Call fit first."
            raise InputError(f"The model has not been given any data. {cure}")
        return self._fitted

    def condition(
        self,
        coarse: Any,
        fine: Any = None,
        *,
        stations: Any = None,
        history: Any = None,
        mediator: Any = None,
        weights: Any = None,
        noise: Any = None,
    ) -> MapModel:
        """A new model with what this one learned, and these data. Nothing is searched for.

        The maps must be as many as were fitted, and `fine` have the same covariates. `weights` and `noise` are needed
        only if they were arrays, and `history` only to replace the fitted one.
        """
        if not hasattr(self, "_saved"):
            raise InputError("The model has learned nothing yet. Call fit, or load one.")
        return self._conditioned(Data(coarse, fine, stations, history, mediator).sorted(), weights, noise)

    def _conditioned(self, data: Data, weights: Any = None, noise: Any = None) -> MapModel:
        saved, other, history = self._saved, copy(self), data.history
        options = saved.options_for(self._options(), weights, noise, data.mediator)
        if history is not None and saved.model.history is None:
            raise InputError("The model was fitted without a history. Leave it out, or fit again.")
        known = saved.known_beside(history is not None, data.stations is not None)
        data = data._replace(history=saved.history if history is None else history)
        data, plain = prepared(data, options._replace(covariates=saved.options["covariates"]))
        with threads(self.n_jobs):
            problem = other._read(data, plain, _conditioned_guides(saved, data, plain), known)
            saved.check(problem, data)
            other._saved = saved.in_use(problem, options, data)
            other._keep(problem, condition(saved.model, problem.problem), options)
        return other

    def save(self, path: str | Path) -> None:
        """Write what was learned as JSON, with none of the readings. A history goes in a NetCDF file beside it."""
        if not hasattr(self, "_saved"):
            raise InputError("The model has learned nothing yet. Call fit first.")
        self._saved.write(Path(path))

    @classmethod
    def load(cls, path: str | Path) -> MapModel:
        """A saved model, ready for `condition`."""
        return cls._of_saved(_saved.Saved.read(Path(path)))

    @classmethod
    def _of_saved(cls, saved: _saved.Saved) -> MapModel:
        names = ("value", "covariates", "labels", "kind", "bounds", "bias", "extrapolate", "method")
        data = {name: saved.options[name] for name in ("weights", "noise") if name not in saved.unkept}
        model = cls(
            **{name: saved.options[name] for name in names}, **data, footprint=saved.options.get("footprint", 0.0)
        )
        model._saved, model.paired = saved, "auto" if saved.options.get("paired") is None else saved.options["paired"]
        return model

    def predict(
        self,
        *,
        quantiles: ArrayLike | None = None,
        draws: int | None = None,
        onto: Any = None,
        random_state: Seed = None,
        progress: Callable[[float], None] | None = None,
    ) -> Any:
        """The fine map, as `downscale` returns it. `random_state` is the model's by default."""
        fitted, seed = self._require_fit(), self.random_state if random_state is None else random_state
        problem, model = fitted.problem, fitted.model
        request = Request.of(model.kind, quantiles, draws, seed, problem.reader.extrapolate)
        onto = as_places(onto, problem.fine.support.crs, "onto")
        with threads(self.n_jobs):
            fine, jobs = self._jobs(fitted, onto)
            surveys = [(domain or field.domain).survey for field, domain in jobs]
            strange = _warn_of_extrapolation(fitted, [survey.ranges for survey in surveys], fine.role)
            if mediated := problem.problem.scenes[0].mediator is not None:
                warn_of_shift(jobs[0][0].observations.unsupported, surveys[0].n_children, "fine units")
            extras = ["_weights"] * (fine.weights is not None and model.kind != "total")
            extras += ["_unsupported"] * (strange or mediated or onto is not None)
            request = replace(request, extras=(*extras, *bias_suffixes(model).values()))
            lazy = bool(fine.frame) and (fine.lazy or problem.lazy)
            _check_size(fine.size * problem.slices.size, request, lazy)
            jobs = [(run, domain) for field, domain in jobs for run in field.in_runs()]
            advance = counting(
                progress, sum((domain or field.domain).survey.n_children.sum() for field, domain in jobs)
            )
            question = Values(request, advance)
            painted = [(field.slices, _painted(field, domain, fine, question, lazy)) for field, domain in jobs]
        outputs = joined(painted, Canvas(fine, 1, request), problem.slices.size, lazy)
        result = build_result(outputs, problem, fine, problem.template if onto is None else onto, request)
        return described(result, fitted, request)

    def _jobs(self, fitted: Fitted, onto: Any) -> tuple[Fine, list[tuple[WholeField, MapDomain | None]]]:
        if onto is None:
            return fitted.problem.fine, [(field, None) for field in fitted.fields]
        fine, domains = fitted.problem.onto(
            self._guides.over(onto), self._weights if fitted.model.kind != "mean" else None
        )
        jobs: list[tuple[WholeField, MapDomain | None]] = []
        for field in fitted.fields:
            assert isinstance(field.domain, MapDomain)
            for domain, slices in domains:
                if (places := np.flatnonzero(np.isin(field.slices, slices))).size:
                    reader = field.domain.reader
                    jobs.append((field.of_slices(places), domain.with_surface(reader.surface).behind(reader.link)))
        return fine, jobs

    def at(
        self,
        points: Any,
        *,
        readings: bool = False,
        quantiles: ArrayLike | None = None,
        progress: Callable[[float], None] | None = None,
    ) -> pd.DataFrame:
        """The map's value at each row of `points`, and its spread.

        Parameters
        ----------
        points : DataFrame or GeoDataFrame
            Points, or columns named as the map's axes or `lon` and `lat`; and `time` where the map has it. A column
            named as a covariate is used in place of the map's.
        readings : bool
            Whether the spread is that of what a station there would read, which includes the stations' own error.
        quantiles : list of float, optional
            Adds a column for each, such as `<name>_quantiles_0.05`.

        Returns
        -------
        DataFrame
            With the index of `points`, `<name>` and `<name>_std`. A row outside the map or its dates is missing.
        """
        fitted = self._require_fit()
        problem, steps = fitted.problem, fitted.problem.slices.intervals
        table = station_table(points, role="points", calendar=steps.calendar if steps else None)
        if readings and not fitted.model.sources[-1].stations:
            raise InputError(
                "The model was fitted without stations, so it does not know their error. Leave readings out."
            )
        table = self._guides.at(table, readings=readings)
        own = {name: each for name, each in own_covariates(table, problem.fine, "points").items() if each.shape[1] == 1}
        known = {name: each[np.isfinite(each)].tolist() for name, each in own.items()}
        spans = {name: (min(each), max(each)) for name, each in known.items() if each}
        if not _warn_of_extrapolation(fitted, [spans], "points"):
            _warn_of_extrapolation(fitted, fitted.ranges, problem.fine.role)
        request = Request.of(fitted.model.kind, quantiles, None, 0, problem.reader.extrapolate)
        with threads(self.n_jobs):
            return read_at(problem, fitted.fields, table, request, readings, progress)

    def aggregate(
        self, regions: Any = None, *, time: str | None = None, progress: Callable[[float], None] | None = None
    ) -> Any:
        """The map's mean or sum over other regions, with the spread that its covariance gives. No draws are made.

        Parameters
        ----------
        regions : GeoDataFrame, DataArray or Dataset, optional
            Polygons, or a grid, in any CRS. Without them, each fine unit is kept.
        time : str, optional
            Also average, or sum, over periods: a pandas frequency such as `"MS"` or `"YS"`, or `"all"`.

        Returns
        -------
        GeoDataFrame or Dataset
            Like `regions`, with `<name>` and `<name>_std`; for counts also `<name>_rate` and its spread.
        """
        fitted = self._require_fit()
        if regions is not None:
            _warn_of_extrapolation(fitted, fitted.ranges, fitted.problem.fine.role)
        with threads(self.n_jobs):
            result = aggregate_field(fitted.problem, fitted.fields, regions, time, self.predict, progress)
        return described(result, fitted, Request.of(fitted.model.kind, None, None, 0, False))

    def explain(self) -> pd.DataFrame:
        """What the map is made of: a row for position, each covariate and each source.

        Returns
        -------
        DataFrame
            For position and covariates: the `share` of the detail inside cells; the mean `slope` and its `slope_std`,
            in the value's units for one of the covariate's; the `length_scale` over which the effect bends, which for
            position is in km where the map has a CRS; and how it `acts`. For sources: the mean `bias`, the `gain`, the
            standard deviation of the `noise`, and the `worth`: the share of the error variance that it removes.
            A map also has its `footprint`, in its own cells, and `acts` names any covariates of its own.
        """
        fitted = self._require_fit()
        with threads(self.n_jobs):
            return fitted.explanation.table(_EARTH_RADIUS_KM if fitted.model.columns.n_position == 3 else 1.0)

    def plot(self) -> Figure:
        """The map's first slice with values, its spread, its stations' leave-one-out errors, and response curves."""
        from meanprocess.maps._picture import model_picture

        fitted = self._require_fit()
        first = np.flatnonzero(np.isfinite(fitted.fields[0].asked.level))[:1]
        with threads(self.n_jobs):
            return model_picture(fitted.problem, fitted.fields[0].of_slices(first), fitted.explanation.curves)


def _conditioned_guides(saved: _saved.Saved, data: Data, options: Options) -> dict[str, MapModel]:
    if saved.guides and (lacking := saved.guides.keys() - only_at_stations(data, options)):
        raise InputError(
            f"The model was fitted with {listing(sorted(lacking))} known only at stations. "
            "Give it there, and not in fine."
        )
    guides = {}
    for name, own in saved.guides.items():
        given = own_problem(name, data, options)[0]
        with mapping(name):
            guides[name] = MapModel._of_saved(own)._conditioned(given)
            check_steady(guides[name]._fitted.problem)
    return guides


def _painted(field: WholeField, onto: MapDomain | None, fine: Fine, question: Values, lazy: bool) -> dict[str, Any]:
    """Each output of one field as an array, which is chunked if `lazy`."""
    target, canvas = onto or field.domain, Canvas(fine, field.slices.size, question.request)
    assert isinstance(target, MapDomain)
    chunks = field.chunks(sum(question.request.outputs.values()), onto)
    if lazy or field.domain.lazy or target.lazy:
        # A worker cannot report to this process, and Dask shows its own progress.
        question = replace(question, advance=None)
    if not lazy:
        return canvas.paint(field.ask(question, chunks, onto))
    reaches = [target.windows(chunk.rows[chunk.own]) for chunk in chunks]
    return canvas.paint_later(field.ask_later(question, chunks, onto), reaches)


def _warn_of_extrapolation(fitted: Fitted, ranges: Sequence[Ranges], role: str) -> bool:
    """Whether any covariate lies far outside those that were learned from."""
    model, strange = fitted.model, False
    for name in sorted({feature.name for feature in model.columns.features} & model.ranges.keys()):
        ends = np.array([each[name] for each in ranges if name in each])
        if model.excess(name, ends).max(initial=0) > _WORRYING_EXCESS:
            strange, (low, high) = True, model.ranges[name]
            warn(
                f"{name!r} of {role} runs from {ends.min():.4g} to {ends.max():.4g}, far outside the {low:.4g} to "
                f"{high:.4g} that was learned from. Check its units. Estimates there are extrapolations: their spread "
                f"is widened, and the map's {fitted.problem.name + '_unsupported'!r} shows where."
            )
    return strange


def _check_size(n_units: int, request: Request, lazy: bool) -> None:
    values = n_units * sum(request.outputs.values())
    if values > MOST_VALUES_IN_MEMORY and not lazy:
        raise InputError(
            f"The result would have {values:,} values, and the limit in memory is {MOST_VALUES_IN_MEMORY:,}. "
            "Chunk the input (.chunk() or --chunks), or ask for fewer draws or steps."
        )


def described(result: Any, fitted: Fitted, request: Request) -> Any:
    """The result, with the record of how it was made."""
    asked = {"quantiles": request.quantiles.tolist(), "draws": request.draws, "random_state": request.seed}
    result.attrs |= {
        "source": f"meanprocess {version('meanprocess')}",
        "kind": request.kind,
        "meanprocess_options": json.dumps(fitted.record | {"value": fitted.problem.name} | asked),
    }
    if isinstance(result, xr.Dataset):
        result.attrs["Conventions"] = "CF-1.11"
    return result


def downscale(
    coarse: Any,
    fine: Any = None,
    *,
    value: str | None = None,
    covariates: Sequence[str] | str | None = None,
    labels: Sequence[str] | str = (),
    kind: str = _MEAN,
    weights: Any = None,
    bounds: Sequence[float | None] | None = None,
    noise: Any = 0.0,
    stations: Any = None,
    history: Any = None,
    paired: bool | str = "auto",
    bias: Any = "auto",
    footprint: Any = "auto",
    mediator: Any = None,
    onto: Any = None,
    quantiles: ArrayLike | None = None,
    draws: int | None = None,
    extrapolate: bool = False,
    method: str = "auto",
    kernel: Kernel | None = None,
    random_state: Seed = 0,
    n_jobs: int | None = None,
    progress: Callable[[float], None] | None = None,
) -> Any:
    """Estimate a fine map, with its standard deviation, from what was measured and fine covariates.

    This is `MapModel(...).fit(...).predict(...)`.

    Parameters
    ----------
    coarse : DataArray, Dataset, GeoDataFrame, list of them, or None
        On any grid or polygons, in any CRS. Other dimensions, such as time, carry through. A grid's variable that is
        named as a covariate is what the source itself saw, such as a model's own terrain.
    fine : Dataset, DataArray, list of them, GeoDataFrame or DataFrame, optional
        The covariates. Bands are covariates, and the first of a list sets the grid. Chunked input gives chunked output.
        A plain table has sites, by `lon` and `lat` or `x` and `y`. Stations alone need none: a grid is laid over them.
    value : str, optional
        The variable or column of `coarse` and `stations`, which names the result.
    covariates : list of str, optional
        All of a grid's variables by default; required for a GeoDataFrame. Position is always used. One that only the
        stations have is mapped from them, as in cokriging.
    labels : list of str, optional
        Covariates whose numbers name classes. Text, and variables with CF's `flag_values`, always do.
    kind : {"mean", "total", "count"}
        A cell is the weighted mean of its units, their sum, or a Poisson count of cases among `weights` at risk.
    weights : str or array, optional
        How much each unit counts. Its true area by default.
    bounds : (low, high), optional
        Closed bounds, either of which may be None. Totals that are never negative stay so.
    noise : float, array, str or "learn"
        The standard deviation of the coarse values' error, or its name in `coarse`. At zero they are reproduced.
        With a list of maps, it may be a list too. With no map, or as a column that only the stations have, it is each
        reading's standard error.
    stations : DataFrame, GeoDataFrame or DataArray, optional
        Readings of the truth, with a learned error: a row for each, with its place, `time` if the map has it, and a
        column named as the result. A column named as a covariate is used in place of the map's.
    history : DataArray, optional
        Past fields on the grid of `fine`, or a climatology. Dates that `coarse` has too teach how it differs.
    paired : "auto", True or False
        Whether `coarse` has the weather of the history or the stations, as a reanalysis does. If not, as with a climate
        model, its distributions are corrected, and it keeps its own days and its change. By default the data show it.
    bias : "auto", False, or a list with one for each map
        By default a map gets a learned level, gain and smooth error wherever stations, history or an earlier map can
        show them, and is then not reproduced. False keeps it exact.
    footprint : "auto", float, or a list with one for each map
        How much smoother than its grid a map of means is: the standard deviation of a Gaussian blur, in its own cells.
        By default it is learned, and is zero without decisive evidence. At zero each cell is an exact mean.
    mediator : DataArray, Dataset or str, optional
        A coarse variable that is known both where the values are and where the covariates are.
    onto : like `fine`, optional
        Covariates to predict on in place of `fine`. The fit never reads them.
    quantiles : list of float, optional
        Adds `<name>_quantiles`.
    draws : int, optional
        Adds `<name>_draws`: whole fields that each reproduce the coarse values.
    extrapolate : bool
        Whether to predict outside the coarse cells.
    method : {"auto", "deconditional", "variational", "vbagg", "kriging"}
        The default, or a published method.
    kernel : Kernel, optional
        Replaces the default mixture. Its columns are position, then the standardised covariates in order of name.
    random_state : int or Generator
        Only draws use it.
    n_jobs : int, optional
        Threads. Every core by default.
    progress : callable, optional
        Called with the share of the prediction that is done.

    Returns
    -------
    Dataset or GeoDataFrame
        Like `fine`, with `<name>` and `<name>_std`; for counts also `<name>_rate` and its spread; for a biased map
        `<name>_bias`.

    Examples
    --------
    >>> y, x = np.arange(12.0), np.arange(12.0)
    >>> height = xr.DataArray(np.sin(y[:, None] * x), {"y": y, "x": x}, name="height")
    >>> truth = (15 - 6 * height).rename("tas")
    >>> result = downscale(truth.coarsen(y=3, x=3).mean(), height)
    >>> bool(abs(result["tas"] - truth).max() < 0.5)
    True
    """
    options = Options(
        value,
        covariates,
        labels,
        kind,
        weights,
        bounds,
        noise,
        bias,
        extrapolate,
        checked_method(method),
        footprint,
        paired,
    )
    model = MapModel(**options._asdict(), kernel=kernel, random_state=random_state, n_jobs=n_jobs)
    request = Request.of(kind, quantiles, draws, random_state, extrapolate)

    def check(problem: MapProblem) -> None:
        _check_size(problem.fine.size * problem.slices.size, request, problem.lazy or onto is not None)

    with threads(n_jobs):
        model._fit(Data(coarse, fine, stations, history, mediator), options, check)
        return model.predict(quantiles=quantiles, draws=draws, onto=onto, random_state=request.seed, progress=progress)
