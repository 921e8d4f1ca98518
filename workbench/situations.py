"""Ordinary ways for a log or its traffic to mislead a router, each met with the safeguards and without."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gar import GARRouter, GarSettings, Log, ModelPool
from gar.data.imputation import prepare
from gar.estimators import Predictor
from gar.grid import FixedGrid
from gar.metrics import Bootstrap, interval
from gar.policies import Backtest, Price
from gar.policies.search import certify
from gar.router.fitting import Trial, choices_for
from gar.studies import Study

OPENINGS = (
    "",
    "Question: ",
    "Please answer. ",
    "Help me: ",
    "A quick one. ",
    "Think first. ",
    "Hi! ",
    "Next: ",
)
_CYRILLIC = {ord("a") + i: 0x430 + i for i in range(26)}


class Routers(NamedTuple):
    without: GARRouter
    guarded: GARRouter

    def on(self, test: Log, queries: Any = None, plain: Any = None, grid: Any = None) -> dict[str, float]:
        """What both keep of the best model's accuracy. `plain` is the queries as read with no safeguard."""
        queries = test.queries if queries is None else queries
        best = test.correct[:, test.correct.mean(axis=0).argmax()]
        row: dict[str, float] = {}
        for name, router in self._asdict().items():
            given = plain if name == "without" and plain is not None else queries
            picks = router.replace(grid=grid).route_many(given)
            cells = np.arange(len(test)), picks["model"].map(test.models.index).to_numpy()
            sums = Bootstrap(len(test)).sums(np.column_stack([test.correct[cells], best]))
            row |= interval(name, sums[:, 0] / sums[:, 1].clip(1e-12))
        return row | {"marked": 1 - picks["certified"].mean()}


def unguarded(train: Backtest) -> Price:
    """GAR-Price, certified with no safeguards."""
    certificate = certify(Price(), train).certificate
    return Price(price=certificate.price) if certificate.holds else train.tune(Price())


def routers(trial: Trial, naive: Trial | None = None) -> Routers:
    """The default router of a trial; and one with no safeguards, from `naive` if that is given."""
    naive = naive or trial
    policy = unguarded(naive.train)
    return Routers(GARRouter.of(naive.predictor, naive.train.choices, policy, GarSettings()), trial.router())


def fitted(study: Study, log: Log, pool: ModelPool | None = None) -> Trial:
    """Estimators for this log just as it is."""
    choices = choices_for(log, pool or study.standard_pool, study.grid)
    return Trial.of(log, choices, Predictor(latency=None))


def sample(log: Log, size: int) -> Log:
    """Up to that many of the queries that every model answered, in their order."""
    log = log[log.complete]
    return log[np.sort(np.random.default_rng(0).permutation(len(log))[:size])]


def situations(study: Study, train: Log, test: Log) -> Iterator[tuple[str, dict[str, float]]]:
    """Each situation that this study can stage, and what the two routers keep in it."""
    trial, asked, pool = fitted(study, train), test.queries, study.standard_pool
    usual, best = routers(trial), int(train.correct.mean(axis=0).argmax())
    yield "Ordinary traffic", usual.on(test)

    def misled_by(log: Log, naive: Log) -> dict[str, float]:
        ready = prepare(log, pool, study.grid.span(pool.region_names))[0]
        return routers(fitted(study, ready), fitted(study, naive)).on(test)

    blank = (train.correct < 0.5) & (np.random.default_rng(0).random(train.correct.shape) < 0.3)
    blank[:, best] = False
    gappy = train.replace(correct=np.where(blank, np.nan, train.correct))
    yield "30% of other models' wrong answers are blank", misled_by(gappy, gappy)

    long = np.full(len(test), 4 * train.output_tokens.mean())
    yield "The caller expects long answers", usual.on(test, asked.replace(estimated_tokens=long))

    if asked.timestamp is not None:
        dirt = study.grid.at(trial.train.choices.regions, asked.timestamp).mean(axis=1)
        worst = np.resize(asked.timestamp[dirt >= np.quantile(dirt, 0.9)], len(test))
        yield "The dirtiest tenth of the hours", usual.on(test, asked.replace(timestamp=worst))

    homes = {name: {"regions": ["GB" if i == best else "DE"]} for i, name in enumerate(pool.names)}
    apart = ModelPool(pool.with_models(homes), pool.pue)
    choices = choices_for(train, apart, FixedGrid({"DE": 330, "GB": 160}))
    split = routers(Trial(trial.predictor, trial.train.replace(choices=choices)))
    yield "The other models' grid gets 25% cleaner", split.on(test, grid=FixedGrid({"DE": 247, "GB": 160}))
    only = asked.replace(allowed_regions=np.fromiter([("DE",)] * len(test), object))
    yield "Regions bar the best model", split.on(test, only)

    if (
        asked.prompt is None
        or train.queries.prompt is None
        or not all([*asked.prompt, *train.queries.prompt])
    ):
        return
    few = sample(train, 100)
    copies = few[np.arange(len(few)).repeat(len(OPENINGS))]
    reworded = np.tile(np.array(OPENINGS, dtype=object), len(few)) + copies.queries.prompt
    copies = copies.replace(queries=copies.queries.replace(prompt=reworded))
    yield f"The log is {len(OPENINGS)} copies of {len(few)} questions", misled_by(copies, copies)

    foreign = [prompt.lower().translate(_CYRILLIC) for prompt in asked.prompt]
    yield "Prompts in another alphabet", usual.on(test, foreign)

    pairs = list(zip(np.roll(asked.prompt, 1), asked.prompt, strict=True))
    chats = [_chat(user=earlier, assistant="Done.") + _chat(user=now) for earlier, now in pairs]
    yield "A chat with an earlier question", usual.on(test, chats, ["\n".join(pair) for pair in pairs])
    chats = [_chat(system=prompt, user="Go on.") for prompt in asked.prompt]
    yield "The task is in the system turn", usual.on(test, chats, ["Go on."] * len(test))


def tasks_left_out(study: Study, train: Log, test: Log) -> Iterator[tuple[str, dict[str, float]]]:
    """For each task, routers that were fitted on the others, on its prompts with no tags."""
    tags = train.queries.dataset
    if tags is None or train.queries.prompt is None:
        return
    for tag in sorted(set(filter(None, tags))):
        rest, own = train[tags != tag], test[test.queries.dataset == tag]
        if min(len(rest), len(own)) >= 30:
            yield tag, routers(fitted(study, rest)).on(own, own.queries.replace(dataset=None))


def _chat(**turns: str) -> list[dict[str, str]]:
    return [{"role": role, "content": text} for role, text in turns.items()]
