"""The default route: survey each scene, learn on patches, then predict sheet by sheet."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from meanprocess._types import Array, Indices
from meanprocess.downscaling._layout import choose_patches, spacing, tiled
from meanprocess.downscaling._model import PATCHES, Lesson, evenly, learn_model
from meanprocess.downscaling._observed import Observed
from meanprocess.downscaling._options import Request
from meanprocess.downscaling._quantity import Quantity
from meanprocess.downscaling._units import Units
from meanprocess.geo import Window
from meanprocess.kernels import Kernel
from meanprocess.maps._coarse import Coarse
from meanprocess.maps._evidence import check_fit, observe
from meanprocess.maps._reader import Reader
from meanprocess.maps._result import Canvas
from meanprocess.maps._scenes import Scene
from meanprocess.maps._schedule import defer_all, run_all
from meanprocess.maps._sheets import Job, plan_sheets, predict_sheet
from meanprocess.maps._survey import Survey, survey


class _Study(NamedTuple):
    scene: Scene
    survey: Survey
    observed: Observed
    amounts: Array


def downscale_matched(
    coarse: Coarse,
    scenes: Sequence[Scene],
    quantity: Quantity,
    request: Request,
    kernel: Kernel | None,
    progress: Callable[[float], None] | None,
) -> list[dict[str, Any]]:
    """Each scene's outputs, as `Canvas` lays them out."""
    reader = Reader.of(coarse.support, scenes[0].fine, request.extrapolate)
    surveys = [survey(reader, scene.fine) for scene in scenes]
    usable = [
        np.isfinite(coarse.values[np.ix_(found.mass > 0, scene.slices)]).any()
        for scene, found in zip(scenes, surveys, strict=True)
    ]
    # A step with no value, or all under cloud, is missing in the result. If every step is, the checks say why.
    studies, numbers = [], np.flatnonzero(usable).tolist() if any(usable) else [0]
    for number in numbers:
        check_fit(coarse, reader, surveys[number])
        studies.append(
            _Study(scenes[number], surveys[number], *observe(coarse, scenes[number].slices, quantity, surveys[number]))
        )
    step = spacing(studies[0].survey.centres[studies[0].survey.mass > 0])
    teachers = [studies[index] for index in evenly(len(studies), PATCHES)]
    lessons = [lesson for study in teachers for lesson in _lessons(reader, study, step, -(-PATCHES // len(teachers)))]
    job = Job(reader, learn_model(lessons, reader.roles, step, kernel), request)
    del lessons

    total, done = sum(study.survey.homed.sum() for study in studies), 0

    def advance(units: int) -> None:
        nonlocal done
        done += units
        if progress:
            progress(min(done / total, 1.0))

    painted, by_number = [], dict(zip(numbers, studies, strict=True))
    for number, (fine, slices) in enumerate(scenes):
        sheets = []
        if study := by_number.get(number):
            layout = tiled(study.survey.centres / (step or 1), study.observed.seen)
            sheets = plan_sheets(study.survey, layout, study.observed, study.amounts, request, int(slices[0]))
        canvas = Canvas(fine, slices.size, request)
        if fine.lazy or coarse.lazy:
            pieces = defer_all(predict_sheet, job, [(sheet, fine.stored(sheet.windows)) for sheet in sheets])
            painted.append(canvas.paint_later(pieces, [sheet.reach for sheet in sheets]))
        else:
            painted.append(
                canvas.paint(predict_sheet(job, each, fine.stored(each.windows), advance) for each in sheets)
            )
    return painted


def _lessons(reader: Reader, study: _Study, step: float, count: int) -> list[Lesson]:
    fine, found = study.scene.fine, study.survey
    patches = choose_patches(found.centres / (step or 1), study.observed.seen, count)
    jobs = [(cells, found.windows(cells), fine.stored(found.windows(cells))) for cells in patches]
    units = run_all(_read_patch, reader, jobs, fine.lazy)
    return [Lesson(each, study.observed.take(cells)) for each, cells in zip(units, patches, strict=True)]


def _read_patch(reader: Reader, cells: Indices, windows: Sequence[Window], stored: Sequence[Sequence[Any]]) -> Units:
    return reader.read(windows, stored).units.inside(cells)
