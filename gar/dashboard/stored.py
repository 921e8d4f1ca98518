"""A `Setup` as a settings file. What `GarSettings` has no field for stands beside it, under "dashboard"."""

import json
from collections.abc import Callable, Iterable
from dataclasses import replace
from hashlib import sha256
from typing import Literal

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from gar._utils import GarError, describe
from gar.dashboard.state import MOST_WAIT_HOURS, Setup
from gar.router import GarSettings
from gar.studies import STUDIES, Study


class Page(BaseModel, allow_inf_nan=False):
    study: str = Field(max_length=300)
    own_data: str | None = Field(None, max_length=2000)  # a log of the user's own, in words
    fingerprint: str | None = None  # and what tells it from another of the same name
    six_regions: bool = False
    volume: float = Field(Setup.volume, gt=0, le=1e15)
    period: Literal["day", "week", "month", "quarter", "year"] = "month"
    wait_hours: float = Field(0, ge=0, le=MOST_WAIT_HOURS)
    price_per_kwh: float | None = Field(None, ge=0, le=1e15)


def is_built_in(study: Study) -> bool:
    return study.standard_region is not None and study.name in STUDIES


def to_json(setup: Setup) -> str:
    study = setup.study
    page = {"study": study.name, "six_regions": setup.traced, "volume": setup.volume, "period": setup.period}
    page |= {"wait_hours": setup.wait_hours, "price_per_kwh": setup.tariff}
    if not is_built_in(study):
        page |= {"own_data": _in_words(study), "fingerprint": _fingerprint(study)}
    document = json.loads(setup.settings.to_json()) | {"dashboard": page}
    return json.dumps(document, indent=2, ensure_ascii=False) + "\n"


def read(content: str | bytes, source: str) -> tuple[GarSettings, Page | None]:
    """A file that the dashboard did not write has no `Page`."""
    settings, page = GarSettings.from_json(content, source), json.loads(content).get("dashboard")
    try:
        return settings, None if page is None else Page.model_validate(page)
    except ValidationError as error:
        raise GarError(f'{source}, under "dashboard": {describe(error, Page.model_fields)}') from None


def study_for(page: Page, known: Iterable[Study], load: Callable[[str], Study]) -> Study | None:
    """The data that the file was saved on, if that is built in or among the `known`."""
    if page.own_data is None and page.study in STUDIES:
        return load(page.study)
    return next((study for study in known if saved_on(page, study)), None)


def saved_on(page: Page, study: Study) -> bool:
    if page.own_data is None:
        return is_built_in(study) and study.name == page.study
    return _fingerprint(study) == page.fingerprint


def restored(setup: Setup, settings: GarSettings, page: Page | None) -> Setup:
    """The file's settings, on the study of `setup`."""
    if page is None:
        return setup.loading(settings)
    timed = replace(setup, volume=page.volume, period=page.period, tariff=page.price_per_kwh)
    setup = timed.loading(settings)
    setup = replace(setup, traced=setup.traced or (page.six_regions and setup.traceable))
    return replace(setup, wait_hours=page.wait_hours * setup.can_wait)


def other_data(page: Page, study: Study) -> str:
    fix = "upload the same log, pool and grid, and load it again" if page.own_data else "choose that study"
    return (
        f"The file was saved on other data: {page.own_data or page.study}. The page has {_in_words(study)}. "
        f"For the figures that you saw then, {fix}."
    )


def _in_words(study: Study) -> str:
    models = f"{', '.join(study.pool.names):.500}"
    return f"{study.name:.200} ({len(study.log):,} queries; {models})"


def _fingerprint(study: Study) -> str:
    log, regions = study.log, study.pool.region_names
    figures = log.correct, log.energy_wh, log.latency_ms, study.grid.mean(regions)
    digest = sha256(repr((list(study.pool), study.pool.regions, study.pool.pue)).encode())
    for values in figures:  # in single precision, so that another machine's rounding gives the same
        digest.update(np.nan_to_num(values).astype("<f4").tobytes())
    return digest.hexdigest()[:16]
