"""The door: data frames are checked once, and become standardised arrays in an order of their own."""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from meanprocess._types import Array, Indices
from meanprocess.causal.studies._imputation import NormalModel, imputed
from meanprocess.causal.studies._labels import MOST_INDICATORS, FixedEffects, LabelCoder, act_as_names, could_be_names
from meanprocess.causal.studies._roles import Specification
from meanprocess.causal.studies._treatment import Factor, Treatment
from meanprocess.causal.studies._variables import IMPUTATIONS, Study, Variables
from meanprocess.columns import Encoder, holds_labels, label_codes, label_text, numbers, outlying, warn_of_outliers
from meanprocess.errors import InputError, listing, unknown, warn
from meanprocess.process import BERNOULLI, GAUSSIAN, POISSON, Family

FAMILIES = {family.name: family for family in (GAUSSIAN, BERNOULLI, POISSON)}
FEWEST_ROWS, MOST_ROWS = 10, 2_000_000
MOST_COLUMNS, MOST_CELLS = 300, 100_000_000
_FEW_GROUPS, _FEW_LABELS = 15, 10
_HIGHEST_MEAN_COUNT = 50
_EVENTS = {"true": 1.0, "yes": 1.0, "1": 1.0, "false": 0.0, "no": 0.0, "0": 0.0}
# In standard deviations. Covariates beyond this are drawn in, so that no one row sets a slope.
_FAR = 6.0


class Studies:
    """The `first` study, and a `second` that has the outcome and either the mediators or the treatment.

    The outcome in the user's units is `centre` + `scale` × that in the arrays, whose standard deviation is `spread`.
    `adjusted` names the variables of `first.adjust`, and `frame` holds the first study's rows that were used.
    `absorbed` counts the labels of each column that has fixed effects. Numbers that act as names are in both.
    """

    def __init__(self, spec: Specification, first: pd.DataFrame, second: pd.DataFrame | None) -> None:
        self._spec, frames = spec, _usable_frames(spec, first, second)
        (self.what, self.frame), *others = frames.items()
        outcomes = {what: _outcomes(frame, spec.outcome, what) for what, frame in frames.items()}
        sources = list(outcomes.values())[bool(spec.mediators) :]
        self.family = _family(spec, np.concatenate(sources))
        mean, std = float(sources[0].mean()), float(sources[0].std())
        self.centre, self.scale, self.spread = (mean, std, 1.0) if self.family == GAUSSIAN else (0.0, 1.0, std)

        anchor = _anchor(self.frame, spec.mediators) if spec.mediators else sources[0]
        alone = {self.what: self.frame}
        many = _with_many_labels(frames, spec)
        own = tuple(
            name for name in spec.adjust if name not in (*spec.shared, *many) and self.frame[name].nunique() > 1
        )
        shared = tuple(name for name in spec.shared if name not in many)
        self.adjusted = own + shared
        self._own, self._shared = _encoder(alone, own, anchor), _encoder(frames, shared, anchor)
        door, mediators = _encoder(alone, spec.frontdoor, anchor), _encoder(frames, spec.mediators, anchor)
        causes = {name: _encoder(alone, [name], anchor) for name in (*spec.treatments, *spec.instruments)}
        encoders = [self._own, self._shared, door, mediators, *causes.values()]
        _check_size([each for each in encoders if each], max(map(len, frames.values())))
        factors = {name: Factor(self.frame[name], each) for name, each in causes.items() if each}
        self.treatment = Treatment([factors[name] for name in spec.treatments])
        self.instrument = Treatment([factors[name] for name in spec.instruments]) if spec.instruments else None

        if spec.treatment_in_second:
            _check_arms_match(self.treatment, others[0][1])

        def study(what: str, frame: pd.DataFrame) -> Study:
            is_first, nothing = what == self.what, _encode(None, frame, what)
            has_treatment = is_first or not spec.mediators or spec.treatment_in_second
            return Study(
                self.treatment.variables(frame, what) if has_treatment else nothing,
                self._encoded(frame, what) if is_first else _drawn_in(_encode(self._shared, frame, what)),
                _encode(door, frame, what) if is_first else nothing,
                _encode(mediators, frame, what),
                self.instrument.variables(frame, what) if self.instrument else nothing,
                len(shared),
                (outcomes[what] - self.centre) / self.scale,
                _weights(frame, spec.weights, what),
                _clusters(frame, spec.groups, what),
            )

        found = [study(*each) for each in frames.items()]
        named = [*many, *self._numbers_that_are_names(found[0])]
        self._coder = LabelCoder(list(frames.values()), named)
        self.absorbed = {name: self.frame[name].nunique() for name in named}
        first_study, *rest = (
            _sorted(replace(each, adjust=replace(each.adjust, absorbed=self._coder(frame))))
            for each, frame in zip(found, [self.frame, *(frame[list(spec.shared)] for _, frame in others)], strict=True)
        )
        self._with_blanks = first_study.adjust
        self.first = replace(
            first_study, adjust=imputed(first_study.adjust, first_study.treatment.beside(first_study.instruments))
        )
        self.second: Study | None = None
        if others:
            self.second = replace(rest[0], adjust=imputed(rest[0].adjust, rest[0].treatment.beside(rest[0].mediators)))
        _require_variation(self.first, spec)

    def _encoded(self, frame: pd.DataFrame, what: str) -> Variables:
        return _drawn_in(_encode(self._own, frame, what).beside(_encode(self._shared, frame, what)))

    def _numbers_that_are_names(self, study: Study) -> list[Hashable]:
        """`study` has its rows in the order of `frame`. The published methods have no fixed effects."""
        if self._spec.method != "auto":
            return []
        responses = study.mediators.points if study.mediators else study.outcome[:, None]
        causes, covariates, found = (
            (study.instruments or study.treatment).points,
            np.nan_to_num(study.adjust.points),
            [],
        )
        for name in self.frame[list(self.adjusted)].select_dtypes(["integer", "floating"], exclude="timedelta"):
            values = numbers(self.frame[name], self.what)
            if could_be_names(values) and act_as_names(values, causes, covariates, responses, study.clusters):
                found.append(name)
        return found

    @cached_property
    def _normal_model(self) -> NormalModel:
        return NormalModel(self._with_blanks.points)

    def _filled(self, found: Variables) -> Variables:
        return replace(found, points=self._normal_model.filled(found.points)) if np.isnan(found.points).any() else found

    @cached_property
    def pretreatment(self) -> Variables:
        """The first study's covariates, with blanks filled in without regard to the treatment."""
        return self._filled(self._with_blanks)

    @property
    def covariate_names(self) -> list[Hashable]:
        """The columns that the user's own rows must have."""
        return [name for name in dict.fromkeys([*self.adjusted, *self.absorbed]) if name in self._spec.adjust]

    def covariates(self, frame: pd.DataFrame, what: str) -> Variables:
        """The user's own rows, as `first.adjust` holds the study's."""
        needed = self.covariate_names
        _require_columns(frame, needed, what)
        if not 0 < len(frame) <= MOST_ROWS:
            raise InputError(f"There are {len(frame):,} rows in {what}. Give between 1 and {MOST_ROWS:,}.")
        if self._spec.missing != "model" and (gaps := frame[needed].isna().sum()).any():
            raise InputError(
                f"Values are missing in {what}: {_counted(gaps)}. Fill them in, leave those rows out, or fit with "
                "missing='model' (--missing model)."
            )
        found, seen = self._filled(self._encoded(frame, what)), self.first.adjust.points
        found = replace(found, absorbed=self._coder(frame))
        beyond = np.abs(found.points - found.points.clip(seen.min(axis=0), seen.max(axis=0))) > 1
        for name, group in zip(self.adjusted, found.columns(), strict=True):
            if count := np.count_nonzero(beyond[:, group].any(axis=1)):
                warn(
                    f"In {count:,} of the {len(frame):,} rows of {what}, {listing([name])} lies far outside the "
                    "study's range, so the estimate there is an extrapolation. Check that the units agree."
                )
        return found


def _usable_frames(spec: Specification, first: pd.DataFrame, second: pd.DataFrame | None) -> dict[str, pd.DataFrame]:
    """The usable rows of each study, under the name that messages give it."""
    design = [name for name in (spec.groups, spec.weights) if name is not None]

    def usable(frame: pd.DataFrame, what: str, varying: list[Hashable], others: list[Hashable]) -> pd.DataFrame:
        covariates = [name for name in (*spec.adjust, *spec.shared) if name in (*varying, *others)]
        frame = usable_rows(frame, [*varying, *others], what, spec.missing, may_be_blank=covariates)
        if spec.weights in others:
            frame = frame[_weights(frame, spec.weights, what) > 0]
        causes = [
            name
            for name in (*spec.treatments, *spec.instruments, *spec.frontdoor, *spec.mediators)
            if name in (*varying, *others)
        ]
        frame = _enough(_without_outliers(frame, causes, what), what)
        for name in varying:
            if frame[name].nunique() < 2:
                raise InputError(
                    f"Column {listing([name])} of {what} is constant, so nothing can be learned from it. "
                    "Give rows in which it differs."
                )
        for name in covariates:
            if (count := frame[name].count()) < IMPUTATIONS:
                raise InputError(f"Column {listing([name])} of {what} has only {count} values. Leave it out.")
        return frame

    what = "the study" if second is None else "the first study"
    varying = [*spec.treatments, *spec.instruments, *spec.frontdoor, *([] if spec.mediators else [spec.outcome])]
    frames = {what: usable(first, what, varying, [*spec.mediators, *spec.adjust, *spec.shared, *design])}
    if second is not None:
        treatments = spec.treatments if spec.treatment_in_second or not spec.mediators else ()
        others = [*treatments, *spec.shared, *(n for n in design if n in second)]
        frames["the second study"] = usable(second, "the second study", [*spec.mediators, spec.outcome], others)
    return frames


def usable_rows(
    frame: pd.DataFrame, columns: Sequence[Hashable], what: str, missing: str, may_be_blank: Collection[Hashable] = ()
) -> pd.DataFrame:
    """The rows that have all of `columns`. Others are an error or are counted aloud, as `missing` says."""
    _require_columns(frame, columns, what)
    if len(frame) > MOST_ROWS:
        raise InputError(
            f"There are {len(frame):,} rows in {what}, and the limit is {MOST_ROWS:,}. Use a random sample."
        )
    gaps = frame[[name for name in dict.fromkeys(columns) if missing != "model" or name not in may_be_blank]].isna()
    if lost := int(gaps.any(axis=1).sum()):
        if missing == "raise":
            keep = "keep them with missing='model', " if gaps[list(dict.fromkeys(may_be_blank))].any(axis=None) else ""
            raise InputError(
                f"Values are missing in {lost:,} of the {len(frame):,} rows of {what}: {_counted(gaps.sum())}. "
                f"Fill them in, {keep}or leave those rows out with missing='drop' (--missing drop)."
            )
        warn(f"Dropped {lost:,} of the {len(frame):,} rows of {what} for missing values: {_counted(gaps.sum())}.")
        frame = frame[~gaps.any(axis=1).to_numpy()]
    return _enough(frame, what)


def _require_columns(frame: pd.DataFrame, columns: Sequence[Hashable], what: str) -> None:
    for name in columns:
        if name not in frame:
            raise unknown("column", name, frame.columns, what)


def _counted(gaps: pd.Series) -> str:
    return ", ".join(f"{count:,} in {listing([name])}" for name, count in gaps.items() if count)


def _enough(frame: pd.DataFrame, what: str) -> pd.DataFrame:
    if len(frame) < FEWEST_ROWS:
        raise InputError(f"There are too few rows in {what}: {len(frame)} can be used. Give at least {FEWEST_ROWS}.")
    return frame


def _without_outliers(frame: pd.DataFrame, causes: list[Hashable], what: str) -> pd.DataFrame:
    """A dose or mediator so far from the rest tells nothing of them, even if it is real, yet would set their slope."""
    for name in causes:
        if not holds_labels(frame[name], what) and (marked := outlying(values := numbers(frame[name], what))).any():
            left_out = "one row" if marked.sum() == 1 else f"{marked.sum():,} rows"
            warn_of_outliers(values, f"Left out {left_out}: column {listing([name])} of {what}", frame.index)
            frame = frame[~marked]
    return frame


def _with_many_labels(frames: dict[str, pd.DataFrame], spec: Specification) -> list[Hashable]:
    """The covariates to absorb: those with the most labels, until the rest have few enough for a column each."""
    (what, first), *_ = frames.items()
    names = dict.fromkeys([*spec.adjust, *spec.shared] if spec.method == "auto" else [])
    counts = {name: first[name].nunique() for name in names if holds_labels(first[name], what)}
    room = min(MOST_COLUMNS, MOST_CELLS // max(map(len, frames.values()))) * 2 // 3
    many: list[Hashable] = []
    for name in sorted(counts, key=counts.__getitem__):
        room -= counts[name]
        if counts[name] > MOST_INDICATORS or (room < 0 and counts[name] > _FEW_LABELS):
            many.append(name)
    return many


def _drawn_in(covariates: Variables) -> Variables:
    excess = (np.abs(covariates.points) - _FAR).clip(min=0)
    return replace(covariates, points=covariates.points - np.sign(covariates.points) * (excess - np.log1p(excess)))


def _require_variation(study: Study, spec: Specification) -> None:
    """Each treatment and each instrument must vary among rows that are alike in everything else."""
    codes = study.adjust.absorbed

    def within(variables: Variables) -> Variables:
        if codes is None or not variables:
            return variables
        left = FixedEffects(codes, study.weights).within(variables.points)
        return Variables(left * (left.std(axis=0) > 1e-6), variables.widths)

    covariates = within(study.adjust)
    for columns, causes in ((spec.treatments, within(study.treatment)), (spec.instruments, within(study.instruments))):
        order = sorted(columns, key=str)
        for index, name in enumerate(order):
            rest = causes.select(i for i in range(len(order)) if i != index)
            free = causes.select([index]).residual(covariates.beside(rest))
            if np.linalg.matrix_rank(free.T @ free / len(free), tol=1e-8) < max(1, free.shape[1] - 1):
                others = [each for each in order if each != name]
                cure = "Leave one out" if others else "Adjust for less"
                if codes is not None and not others:
                    cure += ". If whole clusters were treated alike, name them with `groups` (--groups) instead"
                raise InputError(
                    f"The effect is not identified: {listing([name])} follows from {listing([*others, *spec.adjust])}, "
                    f"so no similar rows were treated differently. {cure}."
                )


def _outcomes(frame: pd.DataFrame, name: Hashable, what: str) -> Array:
    """As numbers, with NaN where there is none."""
    if name not in frame or frame[name].isna().all():
        return np.full(len(frame), np.nan)
    column = frame[name]
    if holds_labels(column, what) or column.dtype.kind in "mMc":
        found = column.dropna().unique()
        events = {each: _EVENTS.get(str(each).strip().lower()) for each in found}
        if None in events.values():
            raise InputError(
                f"The outcome {listing([name])} of {what} holds {listing(found)}, which cannot be averaged. "
                "Give numbers: 1 and 0 for an event."
            )
        column = column.astype(object).map(events).astype(np.float64)
    values = numbers(column, what)
    warn_of_outliers(values, f"Column {listing([name])} of {what}", frame.index)
    return values


def _family(spec: Specification, outcomes: Array) -> Family:
    """Zeros and ones are a yes or no. Small whole numbers that start 0, 1 are counts."""
    binary, natural = np.isin(outcomes, (0, 1)).all(), (outcomes >= 0).all()
    if spec.likelihood == "auto":
        counts = natural and not (outcomes % 1).any() and np.isin((0, 1), outcomes).all()
        if spec.method != "auto" or spec.instruments or not counts or outcomes.mean() > _HIGHEST_MEAN_COUNT:
            return GAUSSIAN
        return BERNOULLI if binary else POISSON
    if (spec.likelihood == "bernoulli" and not binary) or (spec.likelihood == "poisson" and not natural):
        needs = "only 0 and 1" if spec.likelihood == "bernoulli" else "no negative values"
        raise InputError(
            f"The likelihood {spec.likelihood!r} needs {needs}, but {listing([spec.outcome])} runs from "
            f"{outcomes.min():g} to {outcomes.max():g}. Recode it, or leave `likelihood` out."
        )
    return FAMILIES[spec.likelihood]


def _anchor(frame: pd.DataFrame, columns: Sequence[Hashable]) -> Array:
    return np.asarray(frame[list(columns)].select_dtypes("number").rank().sum(axis=1), dtype=np.float64)


def _encoder(frames: dict[str, pd.DataFrame], columns: Sequence[Hashable], anchor: Array) -> Encoder | None:
    """One scale for these columns in all of `frames`. `anchor` has a number for each row of the first."""
    if not columns:
        return None
    (what, first), *others = frames.items()
    labels = {name for name in columns for where, frame in frames.items() if holds_labels(frame[name], where)}
    table = first[list(columns)]
    if others:
        for name in labels:
            _check_labels_match(name, *(frame[name] for frame in frames.values()))
        parts = {where: frame[list(columns)].set_axis(frame.index.to_flat_index()) for where, frame in frames.items()}
        what, table = "the studies", pd.concat(parts, names=["sample", "row"])
    encoder = Encoder.fit(table, what, labels, allow_missing=True)

    def by_content(name: Hashable, classes: tuple[Hashable, ...]) -> tuple[Hashable, ...]:
        """Ordered by their rows and not by their spelling, so that renaming labels changes no result."""
        codes = label_codes(first[name], classes) + 1
        sizes, sums = (np.bincount(codes, each, len(classes) + 1)[1:] for each in (None, anchor))
        return tuple(classes[index] for index in np.lexsort([sums, sizes]))

    return replace(encoder, classes={name: by_content(name, classes) for name, classes in encoder.classes.items()})


def _check_labels_match(name: Hashable, *columns: pd.Series) -> None:
    first, second = ({label_text(label): label for label in column.dropna().unique()} for column in columns)
    if first.keys().isdisjoint(second):
        raise InputError(
            f"Column {listing([name])} holds {listing(sorted(first.values(), key=str))} in the first study, but "
            f"{listing(sorted(second.values(), key=str))} in the second. Code it in one way."
        )
    if lacking := [first[text] for text in sorted(first.keys() - second)]:
        warn(f"The second study has no row where {listing([name])} is {listing(lacking)}. Check the spelling.")


def _check_arms_match(treatment: Treatment, second: pd.DataFrame) -> None:
    """Arms that are 0 and 1 in one study, and 1 and 2 in the other, would pass for three doses."""
    for factor in treatment.factors:
        if factor.arms and not factor.labels:
            theirs = np.unique(numbers(second[factor.name], "the second study")).tolist()
            if len(theirs) == 2 and not np.allclose(theirs, factor.arms, atol=0):
                raise InputError(
                    f"The treatment {listing([factor.name])} is {listing(factor.arms)} in the first study, but "
                    f"{listing(theirs)} in the second. Code it in one way, or leave it out of the second."
                )


def _check_size(encoders: Sequence[Encoder], n_rows: int) -> None:
    widths = {name: len(group) for each in encoders for name, group in zip(each.names, each.groups, strict=True)}
    total, limit = sum(widths.values()), min(MOST_COLUMNS, MOST_CELLS // n_rows)
    if total > limit:
        raise InputError(
            f"There are {total:,} columns, counting one for each label, and the limit at {n_rows:,} rows is {limit}. "
            f"Use fewer columns, or merge labels: {listing([max(widths, key=widths.__getitem__)])} has the most."
        )


def _encode(encoder: Encoder | None, frame: pd.DataFrame, what: str) -> Variables:
    if encoder is None:
        return Variables(np.empty((len(frame), 0)), ())
    return Variables(encoder(frame[list(encoder.names)], what), tuple(map(len, encoder.groups)))


def _weights(frame: pd.DataFrame, name: Hashable | None, what: str) -> Array:
    if name is None or name not in frame:
        return np.ones(len(frame))
    weights = numbers(frame[name], what)
    if not (weights >= 0).all() or not weights.any():
        raise InputError(f"The weights {listing([name])} of {what} must be 0 or more, and not all 0. Correct them.")
    return np.asarray(weights / weights.mean())


def _clusters(frame: pd.DataFrame, name: Hashable | None, what: str) -> Indices | None:
    if name is None or name not in frame:
        return None
    if frame[name].isna().any():
        raise InputError(f"Column {listing([name])} of {what} has blanks, so those rows have no group. Leave them out.")
    codes, found = pd.factorize(frame[name].astype(str), sort=True)
    if len(found) < 3:
        raise InputError(
            f"Column {listing([name])} of {what} makes {len(found)} groups. Give 3 or more, or adjust for it."
        )
    if len(found) < _FEW_GROUPS:
        warn(f"There are only {len(found)} groups in {what}, so the error bars are themselves rough.")
    return np.asarray(codes)


def _sorted(study: Study) -> Study:
    """Sorted rows make every sample that is drawn later independent of the order in the file."""
    parts = (study.instruments, study.treatment, study.adjust, study.frontdoor, study.mediators)
    keys = [study.weights, np.nan_to_num(study.outcome), *(column for part in parts for column in part.points.T)]
    names = [each for each in (study.clusters, study.adjust.absorbed) if each is not None]
    study = study.take(np.lexsort([*(np.column_stack(names).T if names else []), *keys]))
    return study if study.clusters is None else replace(study, clusters=pd.factorize(study.clusters)[0])
