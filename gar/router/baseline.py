"""What today is, from the `baseline` setting and the log; and what to tell the user of that."""

from collections import Counter
from collections.abc import Mapping
from math import ceil
from os.path import exists, splitext

from gar._utils import GarError, carbon
from gar.data import Log, ModelPool
from gar.data.served import in_pool, outside
from gar.grid.times import DAY_S
from gar.policies import Backtest, Result
from gar.policies.demand import PERIOD_DAYS
from gar.router.settings import GarSettings

MOST_LEFT_OUT = 0.05  # the share of today's requests that may be unknown, if a promise or limit rests on them
_FIX = "Add today's models to the pool and the log, or state today yourself: --baseline a=0.7,b=0.3."


def with_shares(settings: GarSettings, pool: ModelPool) -> tuple[GarSettings, list[str]]:
    """The settings with shares in the place of a gateway's log, and notes on them."""
    if not isinstance(source := settings.baseline, str) or not _is_file(source, pool):
        return settings, []
    from gar.data.gateways import read_traffic

    traffic, requests = read_traffic(source), Counter[str | None]()
    for spelt, count in traffic.models().items():
        requests[in_pool(pool, spelt)] += count
    if not (total := sum(requests[name] for name in pool.names)):
        found = f" It has: {outside(pool, requests)[1]}." if requests else ""
        raise GarError(f"No model of the pool served a request of {source}.{found} {_FIX}")
    notes = [*traffic.notes, f"Today's shares are those of {total:,} requests in {source}."]
    shares = {name: float(f"{requests[name] / total:.6g}") for name in pool.names if requests[name]}
    if settings.budget_kg and settings.period and not settings.volume:
        volume, note = _volume(requests.total(), traffic.span(), settings.period, source)
        settings, notes = settings.replace(volume=volume), [*notes, note]
    return settings.replace(baseline=shares), notes + _left_out(source, requests, pool, settings)


def on_served_by(settings: GarSettings, log: Log, pool: ModelPool) -> list[str]:
    """Notes on what is not used of a prepared log's `served_by`."""
    if log.served_by is None:
        return []
    if settings.baseline:
        return ["A baseline is given, so the log's served_by is not used."]
    return _left_out("the log's served_by", Counter(log.served_by[log.complete]), pool, settings)


def today_in_words(backtest: Backtest, settings: GarSettings, placed: bool = False) -> str:
    """What today is taken to be. With `placed`, it gives the regions too."""
    choices = backtest.choices
    name = choices.today_placed if placed else choices.today_name
    if choices.mix.paired:
        return f"Today is the model that served each query, by the log's served_by: {name}."
    if len(choices.today_models) > 1:
        return f"Today is taken to be {name}, with any model as likely to get a hard request as an easy one."
    why = ""
    if settings.keeps_today and settings.baseline is None:
        why = " That is the largest model, since neither a baseline nor the log's served_by says otherwise."
    return f"Today is taken to be every request{'' if placed else ' of the log'} on {name}.{why}"


def carbon_in_words(run: Result, today: Result) -> str:
    """What a router does to today's carbon, on the log that it was tuned on."""
    then, now = run.carbon_g.mean(), today.carbon_g.mean()
    if then < now * (1 - 5e-4):
        amounts = f"{carbon(1000 * then)} against {carbon(1000 * now)} CO2e for 1,000 requests"
        return f"On the log, the router emits {1 - then / now:.1%} less than today (modelled): {amounts}."
    more = f"{then / now - 1:.1%} more than" if now and then > now * (1 + 5e-4) else "no less than"
    return f"On the log, the router emits {more} today (modelled). If today is good enough, keep it."


def _volume(requests: int, span: tuple[float, float] | None, period: str, source: str) -> tuple[int, str]:
    """The requests in a period, and how that is known. A part of a day says nothing of the rest."""
    days = 0.0 if span is None else (span[1] - span[0]) / DAY_S
    if days < 0.9:
        lack = "has no times" if span is None else "covers less than a day"
        return requests, f"{source} {lack}, so its requests are taken for a {period}'s. If not, set --volume."
    days = ceil(days - 0.05)  # a log of whole days starts and ends with a gap
    volume = max(round(requests / days * PERIOD_DAYS[period]), 1)
    return volume, f"{source} has {requests / days:,.0f} requests a day, which is {volume:,} a {period}."


def _is_file(baseline: str, pool: ModelPool) -> bool:
    if baseline.casefold() in map(str.casefold, pool.names):
        return False
    from gar.data.tables import SUFFIXES

    return exists(baseline) or splitext(baseline)[1].lower() in SUFFIXES


def _left_out(
    source: str, requests: Mapping[str | None, float], pool: ModelPool, settings: GarSettings
) -> list[str]:
    share, names = outside(pool, requests)
    what = f"In {source}, {share:.1%} of the requests name no model of the pool: {names}."
    if share > MOST_LEFT_OUT and (settings.keeps_today or settings.max_cost is not None):
        unknown = "accuracy" if settings.keeps_today else "bill"
        raise GarError(f"{what} So today's {unknown} is not known, and cannot be promised. {_FIX}")
    instead = "Today takes them to be served like the rest." if share < 1 else "So it is not used."
    return [f"{what} {instead}"] if share else []
