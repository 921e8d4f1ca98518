"""Trials, conversations and new routers, through the real LiteLLM. test_gateway_rollout.py runs this.

python litellm_rollouts.py FOLDER

It prints what happened, as JSON on the last line.
"""

import asyncio
import json
import sys
import time
from contextlib import asynccontextmanager
from copy import deepcopy
from functools import partial
from itertools import cycle
from pathlib import Path
from unittest.mock import patch

import litellm
from litellm.integrations.custom_logger import CustomLogger
from litellm.responses.utils import ResponsesAPIRequestUtils
from responses_server import ResponsesServer
from serving_support import (
    ANSWERS,
    CASCADE_POOL,
    IMAGE,
    LISTED,
    SUM,
    cascade_log,
    cascade_router,
    easy,
    effort_router,
    hand_router,
)

import gar
from gar.gateway import GarPlugin
from gar.grid import FixedGrid

FOLDER, RESULTS, SERVER = Path(sys.argv[1]), {}, ResponsesServer()
ADDED = {"gar_routed_only": True}


def group(models=("small", "large"), regions=("DE", "FR"), today=None, info=None, params=None, **options):
    """Every deployment but `today`'s gets this model_info and these litellm_params."""
    deployments = SERVER.deployments(models, regions, **options)
    for d in deployments:
        added = d["model_info"]["id"] != f"green-{today}"
        d["model_info"] |= (info or {}) if added else {}
        d["litellm_params"] |= {key: values[added] for key, values in (params or {}).items()}
    return deployments


class Scene:
    def __init__(self, plugin, router):
        self.plugin, self.router, self.seen = plugin, router, {}

    async def ask(self, text="easy", model="green", **options):
        """The answer's text, or else the error's."""
        messages = [{"role": "user", "content": text}] if isinstance(text, str) else text
        try:
            reply = await self.router.acompletion(model, messages, **options)
            if options.get("stream"):
                return "".join([c.choices[0].delta.content or "" async for c in reply if c.choices])
            return reply.choices[0].message.content
        except Exception as error:
            return f"{type(error).__name__}: {error}"

    async def respond(self, text, previous=None, model="green", **options):
        """The response's id, or else the error's text."""
        try:
            reply = await self.router.aresponses(
                model=model, input=text, previous_response_id=previous, **options
            )
            if not options.get("stream"):
                return reply.id
            async for event in reply:
                self.seen.setdefault("pinned early", bool(self.plugin.traffic.ledger.pins._held))
                found = event.response.id
            return found
        except Exception as error:
            return f"{type(error).__name__}: {error}"


@asynccontextmanager
async def scene(name, deployments, router=None, settings=None, reports=None, **options):
    """With `router=False` there is no plugin. It ends once so many calls have reported: by default, all."""
    SERVER.calls, SERVER.bodies, SERVER.down, SERVER.busy, SERVER.answers = [], [], set(), set(), {}
    SERVER.before = lambda name: None
    plugin = None if router is False else GarPlugin(router or hand_router(), live_grid=False, **options)
    settings = {"num_retries": 0, "plugins": [plugin] if plugin else None} | (settings or {})
    yield (made := Scene(plugin, litellm.Router(deepcopy(deployments), **settings)))
    RESULTS[name] = made.seen | {"calls": SERVER.calls, "bodies": SERVER.bodies}
    if plugin:
        deadline, totals = time.monotonic() + 5, plugin.traffic.totals
        while totals().reported < (totals().calls if reports is None else reports):
            if time.monotonic() > deadline:
                break
            await asyncio.sleep(0.01)
        rows = [entry._asdict() for entry in plugin.traffic.ledger.latest.values()]
        RESULTS[name] |= {"rows": rows, "failures": plugin.failures, "problems": plugin.health()["problems"]}
        plugin.close()


async def untouched():
    pool = LISTED.with_models({name: {"params": {"seed": 7}} for name in LISTED.names})
    for name, router in (
        ("bare", False),
        ("shadow", hand_router(pool)),
        ("shadow cascade", cascade_router()),
    ):
        async with scene(name, group(["small"], ["DE"]), router, shadow=True) as s:
            s.seen["answers"] = [
                await s.ask(SUM, reasoning_effort="high", allowed_openai_params=["reasoning_effort"]),
                await s.ask(stream=True),
                await s.ask(easy(1, IMAGE)),
                await s.ask(easy(20_000), "green-small-DE"),
                await s.ask("boom"),
                await s.ask(metadata={"needs": "nonsense", "max_tokens": "many"}),
            ]
            await s.respond("easy", metadata={"own": "note"})
    async with scene("spread", group(), shadow=True) as s:
        for _ in range(60):
            await s.ask()
    async with scene("limits", group(), shadow=True) as s:
        for _ in range(6):
            await s.ask(metadata={"allowed_regions": "DE", "allowed_models": "large"})
        s.seen["nowhere"] = await s.ask(metadata={"allowed_regions": "PL"})
    async with scene("broken ledger", group(["large"], ["DE"]), shadow=True) as s:
        with patch.object(s.plugin.traffic.ledger, "add", side_effect=RuntimeError):
            s.seen["answer"] = await s.ask()
    async with scene("signals", group(today="large-DE", info=ADDED), shadow=True) as s:
        await s.ask(metadata=(noted := {"team": "search", "dataset": "maths"}))
        s.seen |= noted["routing_plugin_signals"] | {"spend": noted.get("spend_logs_metadata")}
    others = [*group(today="large-DE", info=ADDED), *SERVER.unrouted("plain", ["US"])]
    async with scene("moved", others, settings={"fallbacks": [{"green": ["plain"]}]}, shadow=True) as s:
        await s.ask(model="plain")
        SERVER.down = {"large-DE"}
        await s.ask()


async def adding():
    """Three ways to add deployments to today's group, in good times and when today's is rate-limited."""
    ways = {
        "marked": {"info": ADDED, "params": {"cooldown_time": (0, None)}},
        "marked, cooled": {"info": ADDED},
        "weight": {"params": {"weight": (1, 0)}},
        "order": {"params": {"order": (1, 2)}},
    }
    for way, options in ways.items():
        async with scene(way, group(today="large-DE", **options), reports=0, shadow=True) as s:
            s.seen["healthy"] = [await s.ask() for _ in range(10)]
            SERVER.busy = {"large-DE"}
            s.seen["busy"] = [await s.ask() for _ in range(2)]
            SERVER.busy = set()
            s.seen["after"] = await s.ask()
        async with scene(f"{way}, routed", group(today="large-DE", **options)) as s:
            await s.ask("easy"), await s.ask("hard")
    async with scene("next order", group(today="small-FR", params={"order": (2, 1)})) as s:
        SERVER.down = {"large-FR"}
        await s.ask("hard")


async def shares():
    deployments = group(today="large-DE", info=ADDED)
    async with scene("share", deployments, share=0.5) as s:
        for n in list(range(12)) * 2:
            await s.ask(metadata={"session_id": f"chat-{n}"})
    retries = {"num_retries": 1, "retry_after": 0}
    async with scene("one arm", group(), settings=retries, share=0.5) as s:
        fails = cycle([True, False])
        SERVER.before = lambda name: setattr(SERVER, "down", {name} if next(fails) else set())
        with patch("gar.traffic.rollout._chance.random", partial(next, cycle([0.0, 0.9]))):
            await s.ask(), await s.ask()
    async with scene("cache of each model", group()) as s:
        with patch.object(litellm, "cache", litellm.Cache()):
            s.seen["answers"] = []
            for allowed in ("small", "large", "small"):
                s.seen["answers"].append(await s.ask(caching=True, metadata={"allowed_models": allowed}))
                await asyncio.sleep(0.3)
    async with scene("never answered", group()) as s:
        SERVER.down = {"small-FR"}
        await s.ask()
    async with scene("cache", deployments, share=0.5) as s:
        with (
            patch.object(litellm, "cache", litellm.Cache()),
            patch("gar.traffic.rollout._chance.random", partial(next, cycle([0.0, 0.9]))),
        ):
            s.seen["answers"] = []
            for _ in range(4):
                s.seen["answers"].append(await s.ask(caching=True))
                await asyncio.sleep(0.2)


async def sessions():
    async with scene("session", group()) as s:
        await s.ask("hard", metadata={"session_id": "a"})
        await s.ask("easy", litellm_session_id="a")
        await s.ask("easy", metadata={"session_id": "b"})
        await s.ask("boom", metadata={"session_id": "b"})
        await s.ask("easy", litellm_trace_id="a")

    class Spend(CustomLogger):
        async def async_log_success_event(self, kwargs, response_obj, start_time, end_time):
            s.seen["spend"].append(kwargs["standard_logging_object"]["metadata"]["spend_logs_metadata"])

    with patch.object(litellm, "callbacks", [Spend()]):
        async with scene("spend", group()) as s:
            s.seen["spend"] = []
            await s.ask(metadata={"spend_logs_metadata": {"job": 7}})
            await s.respond("hard", metadata={"own": "note"})
            while len(s.seen["spend"]) < 2:
                await asyncio.sleep(0.01)
    litellm.logging_callback_manager._reset_all_callbacks()


async def responses():
    twins = deepcopy(deployments := group(regions=["FR"], provider="openai"))
    for d in twins:
        d["model_info"]["id"] += "2"
        d["litellm_params"]["api_base"] = d["litellm_params"]["api_base"].replace("-FR", "-FR2")
    deployments = [*deployments, *twins, *SERVER.unrouted("plain", ["US"], "openai")]
    state = {"state": FOLDER / "responses.db"}
    for name, options in (("chain", {}), ("streamed chain", {"stream": True})):
        async with scene(name, deployments, **state) as s:
            last = await s.respond("hard", **options)
            for _ in range(8):
                last = await s.respond("easy", last, **options)
    own = ResponsesAPIRequestUtils.decode_responses_api_response_id(last)
    for name, previous, options in (
        ("restarted", last, {}),
        ("shadow chain", last, {"shadow": True}),
        ("provider's id", own["response_id"], state),
    ):
        async with scene(name, deployments, **options) as s:
            for _ in range(8):
                await s.respond("easy", previous)
    fallbacks = {"fallbacks": [{"green": ["plain", "green-small-FR"]}], "num_retries": 1}
    async with scene("held", deployments, settings=fallbacks, reports=0) as s:
        s.seen["barred"] = await s.respond("easy", last, litellm_metadata={"allowed_models": "small"})
        s.seen["unknown"] = await s.respond("easy", "resp_123", disable_fallbacks=True)
        s.seen["by id"] = await s.respond("easy", last, "green-small-FR")
        s.seen["refused"] = list(SERVER.calls)
        await s.respond("boom", last)
        SERVER.busy = {own["model_id"].removeprefix("green-")}
        await s.respond("easy", last, num_retries=0)
        s.seen["unhealthy"] = await s.respond("easy", last, num_retries=0)
    added = group(today="large-DE", info=ADDED, provider="openai")
    async with scene("from before", added) as s:
        await s.respond("easy", "resp_large-DE_1")
    async with scene("chain's arm", added, share=0.5) as s:
        with patch("gar.traffic.rollout._chance.random", partial(next, iter([0.0, 0.9, 0.9, 0.0]))):
            for _ in range(2):
                await s.respond("easy", await s.respond("easy"))
    one, state = group(["gpt-5"], ["FR"], provider="openai"), {"state": FOLDER / "efforts.db"}
    async with scene("effort", one, effort_router(), **state) as s:
        last = await s.respond("hard")
    async with scene("same effort", one, effort_router(), **state) as s:
        await s.respond("easy", last)


def saved(path, router, plugin):
    """Replace the router's file, and wait until it has been looked at."""
    router.save(path)
    (file := plugin.traffic.file).wake()
    before, deadline = (file.name, file.problem), time.monotonic() + 20
    while (file.name, file.problem) == before and time.monotonic() < deadline:
        time.sleep(0.01)


async def reloads():
    grid, path = FixedGrid({"DE": 400, "FR": 40}), FOLDER / "router.gar"
    fit = partial(gar.fit, cascade_log(), policy="price", price=0.0, grid=grid)
    plain, abroad = fit(CASCADE_POOL), fit(CASCADE_POOL.placed("DE"))
    deployments = group(["small", "large", "spare"])

    def swap(router, plugin):
        """While the next call is in flight, as another request would."""

        def before(name):
            SERVER.before = lambda name: None
            saved(path, router, plugin)
            plugin.traffic.refresh()

        SERVER.before = before

    plain.save(path)
    async with scene("in flight", deployments, path, {"num_retries": 1}) as s:
        swap(abroad, s.plugin)
        await s.ask(SUM), await s.ask(SUM)
        swap(plain, s.plugin)
        SERVER.down = {"large-DE"}
        await s.ask(SUM)
    async with scene("to a cascade", deployments, path) as s:
        s.seen["wrapped"] = hasattr(litellm.Router.acompletion, "runs_cascades")
        SERVER.answers = {"small-FR": ANSWERS["wrong"], "large-FR": ANSWERS["right"]}
        await s.ask(SUM)
        saved(path, cascade_router(), s.plugin)
        await s.ask(SUM)
        swap(abroad, s.plugin)
        s.seen["answer"] = await s.ask(SUM)
        await s.ask(SUM)
    async with scene("retried under a cascade", deployments, path, {"num_retries": 1}) as s:
        swap(cascade_router(), s.plugin)
        SERVER.down = {"large-DE"}
        await s.ask(SUM)
    plain.save(path)
    async with scene("bad file", deployments, path) as s:
        saved(path, fit(CASCADE_POOL.with_models({"large": {"params": {"api_base": SERVER.url}}})), s.plugin)
        await s.ask(SUM)


async def main():
    for part in (reloads, untouched, adding, shares, responses, sessions):  # The first finds no wrapper.
        await part()


with SERVER:
    asyncio.run(main())
print(json.dumps(RESULTS))
