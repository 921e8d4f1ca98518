"""How long the dashboard takes to answer a control: tuning, scoring and drawing, but not the browser.

`python -m benchmarks.dashboard [STUDY [POLICY ...]]` moves every control under every policy that shows it,
with each model in six regions.
"""

import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from time import process_time
from typing import Any

import ipywidgets as w

from gar.dashboard import Dashboard
from gar.dashboard.state import Setup
from gar.policies import built_in
from gar.router import GarSettings
from gar.studies import Study, load_study

AIM_MS = 1000


def longest(page: Dashboard, start: Setup, widget: Any, *values: Any) -> float:
    """The most CPU time that a move to one of these values takes, in ms. With no values, it is a click."""
    with page.session.acting():
        page.session.change(start)
    page.session.recent.clear()  # or a setting that was tried a moment ago would come free
    page.session.recent.append(page.session.outcome)
    times = []
    for move in [partial(setattr, widget, "value", value) for value in values] or [widget.click]:
        began = process_time()
        move()
        times.append(1000 * (process_time() - began))
        if "gar-error" in page.session.notice.value:
            raise RuntimeError(page.session.notice.value)
    return max(times)


def settings(page: Dashboard, start: Setup) -> Iterator[tuple[str, float]]:
    """Each tick box, and each slider at two new places. Some show only once another setting is given."""
    for name in (*start.policy.options(), "pue"):
        control: Any = page.panel.controls[name]
        needs = {"gamma_l": {"latency_ms": 60_000}, "gamma_c": {"c_cap": 0.05}}.get(name, {})
        setup = start if start.uses(name) else start.setting(**needs)
        if not setup.uses(name):
            continue
        if not hasattr(control, "slider"):
            yield name, longest(page, setup, control.switch, True)
            continue
        turning_on = longest(page, setup, control.switch, True)
        slider = control.slider
        if isinstance(slider, w.FloatLogSlider):
            values = [slider.value * factor for factor in (0.7, 1.2)]
        else:
            away = -1 if slider.value > slider.min + slider.step else 1
            values = [slider.value + away * steps * slider.step for steps in (2, 9)]
        yield name, max(turning_on, longest(page, page.session.setup, slider, *values))


def controls(page: Dashboard, name: str) -> Iterator[tuple[str, float]]:
    other = GarSettings(policy="epsilon" if name != "epsilon" else "gar").build()
    yield (
        "policy",
        longest(page, Setup(page.session.setup.study, {"policy": other}, True), page.panel.policy, name),
    )
    start, traffic, ontario = page.session.setup, page.traffic, page.regions.rows["CA-ON"]
    kg = page.session.outcome.headline["carbon_g"] * start.volume / 1000
    yield from settings(page, start)
    yield "today's model", longest(page, start, page.data.baseline, start.pool.smallest.name)
    yield "six regions", longest(page, replace(start, traced=False), page.regions.traced, True)
    yield "a region", longest(page, start, ontario.allowed, False)
    yield "a region's cap", longest(page, start, ontario.cap.view, "50")
    yield "waiting", longest(page, start, traffic.wait.view, "24", "6")
    yield "requests", longest(page, start, traffic.volume.view, "1,000")
    yield "period", longest(page, start, traffic.period, "year")
    yield "budget that holds", longest(page, start, traffic.budget.view, f"{2 * kg:.2e}")
    yield "budget that binds", longest(page, start, traffic.budget.view, f"{0.8 * kg:.2e}")
    yield "price for a kWh", longest(page, start, page.results.tariff.view, "0.25")
    yield "export", longest(page, start, page.saving.build)
    page.tabs.selected_index = 1
    yield "prompt", longest(page, start, page.prompt.prompt, f"What is {name}?", "What is 17 * 23?")
    page.tabs.selected_index = 0


def main(study: str | Study = "mmlu-pro", *policies: str) -> None:
    began, kinds = process_time(), [kind for kind in built_in() if kind.name in policies or not policies]
    page = Dashboard(study := load_study(study) if isinstance(study, str) else study)
    page.regions.traced.value, opened = True, process_time()
    for kind in kinds:
        study.trial(kind)
    print(
        f"{study.name}: {opened - began:.1f} s to open, {process_time() - opened:.1f} s for other estimators"
    )
    times = {kind.name: dict(controls(page, kind.name)) for kind in kinds}
    print(f"{'Longest, in ms of CPU':22}" + "".join(f"{name:>12}" for name in times))
    for control in dict.fromkeys(name for column in times.values() for name in column):
        cells = (f"{column[control]:,.0f}" if control in column else "" for column in times.values())
        print(f"{control:22}" + "".join(f"{cell:>12}" for cell in cells))
    every = [ms for column in times.values() for ms in column.values()]
    print(f"{sum(ms <= AIM_MS for ms in every)} of {len(every)} take at most {AIM_MS:,} ms.")


if __name__ == "__main__":
    main(*sys.argv[1:])
