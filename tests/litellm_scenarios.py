"""Calls through the real LiteLLM and `openai` client. test_gateway_litellm.py runs this in their environment.

python litellm_scenarios.py sdk | abilities | cascades | efforts | proxy URL KEY

It prints what happened, as JSON on the last line.
"""

import asyncio
import json
import sys
import time
from copy import deepcopy
from unittest.mock import patch

from llm_server import USAGE as STATED
from llm_server import LLMServer, complexity_router


def chat(text):
    return [{"role": "user", "content": text}]


async def sdk():
    import litellm
    from serving_support import POOL, figures, hand_router

    from gar.gateway import GarPlugin

    async def ask(router, text, **options):
        reply = await router.acompletion(options.pop("model", "green"), chat(text), **options)
        if options.get("stream"):
            return "".join([c.choices[0].delta.content or "" async for c in reply if c.choices])
        return reply.choices[0].message.content

    async def bare_stream(router):
        chunks = [chunk async for chunk in await router.acompletion("green", chat("easy"), stream=True)]
        assert not any(getattr(chunk, "usage", None) for chunk in chunks)
        return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)

    async def twice(router):
        litellm.cache = litellm.Cache()
        await ask(router, "easy", caching=True)
        await asyncio.sleep(1)
        try:
            return await ask(router, "easy", caching=True)
        finally:
            litellm.cache = None

    async def together(router):
        shared = {"allowed_regions": ["DE"]}  # LiteLLM writes to the caller's own dict.
        calls = [
            ask(router, text, metadata=shared, stream=n % 4 > 1, **(USAGE if n % 4 > 1 else {}))
            for n, text in enumerate(["easy", "hard"] * 10)
        ]
        return await asyncio.gather(*calls)

    async def anthropic(router):
        reply = await router.aanthropic_messages(
            model="green", messages=chat("hard"), max_tokens=9, metadata=ONLY_DE["metadata"].copy()
        )
        return reply["content"][0]["text"]

    async def text(router):
        return (await router.atext_completion("green", "hard", **only("DE"))).choices[0].text

    async def peers(router):
        """The tier's first pick is often "spare", which is ruled out, and then both others are probed."""
        return [await ask(router, "easy", model="mixed", **only("DE")) for _ in range(30)]

    async def overwritten(router):
        litellm.callbacks = []
        return await ask(router, "easy", **only("DE"))

    async def closed(router):
        router.routing_plugins[0].close()
        return await ask(router, "easy", **only("DE"))

    def both(first, second):
        fields = {"metadata": {"allowed_regions": first}, "litellm_metadata": {"allowed_regions": second}}
        return lambda router: ask(router, "easy", **fields)

    def only(*regions):
        return {"metadata": {"allowed_regions": list(regions)}}

    scenarios = {
        "easy": (lambda r: ask(r, "easy"), [], 1),
        "hard": (lambda r: ask(r, "hard"), [], 1),
        "limited": (lambda r: ask(r, "hard", **only("DE")), [], 1),
        "stream": (lambda r: ask(r, "easy", stream=True, **USAGE), [], 1),
        "bare stream": (bare_stream, [], 1),
        "no usage": (lambda r: ask(r, "easy", stream=True, stream_options={"include_usage": False}), [], 1),
        "failure": (lambda r: ask(r, "boom", **only("DE")), [], 1),
        "retry": (lambda r: ask(r, "easy"), ["small-FR"], 1),
        "outage": (lambda r: ask(r, "easy", **only("DE")), ["small-DE", "large-DE"], 0),
        "nowhere": (lambda r: ask(r, "easy", **only("PL")), [], 0),
        "other group": (lambda r: ask(r, "easy", model="spare"), [], 0),
        "cached": (twice, [], 2),
        "together": (together, [], 20),
        "anthropic": (anthropic, [], 1),
        "text": (text, [], 1),
        "auto": (lambda r: ask(r, "easy", model="auto", **only("DE")), [], 1),
        "auto retry": (lambda r: ask(r, "easy", model="auto", **RETRY, **only("DE")), ["small-DE"], 1),
        "classified": (lambda r: ask(r, "hard", model="classified", **only("DE")), [], 1),
        "classifier abroad": (lambda r: ask(r, "hard", model="classified", **only("FR")), [], 1),
        "peers": (peers, [], 0),
        "by id": (lambda r: ask(r, "easy", model="green-small-FR", **only("DE")), [], 0),
        "named": (lambda r: ask(r, "easy", model="green-large-DE"), [], 1),
        "named stream": (lambda r: ask(r, "easy", model="green-large-DE", stream=True), [], 1),
        "named, then routed": (
            lambda r: ask(r, "easy", model="green-large-DE", fallbacks=["green"]),
            ["large-DE"],
            1,
        ),
        "fallback by id": (
            lambda r: ask(r, "easy", num_retries=0, fallbacks=BY_ID, **only("DE")),
            ["small-DE"],
            1,
        ),
        "no router": (lambda _: litellm.acompletion(messages=chat("easy"), **direct, **only("DE")), [], 0),
        "first field": (both("DE", "DE,FR"), [], 1),
        "second field": (both("DE,FR", "DE"), [], 1),
        "overwritten": (overwritten, [], 1),
        "closed": (closed, [], 0),
    }
    results = {}
    with LLMServer() as server:
        spare = server.deployments(["spare"], ["US"], "spare")[0] | {"model_info": {}}
        direct, judge = spare["litellm_params"], {"model": "plain", "timeout_ms": 30_000}
        others = [
            *server.unrouted("plain", ["DE", "US"]),
            complexity_router("auto", "green"),
            complexity_router("mixed", ["spare", "green", "plain"]),
            complexity_router("classified", "green", classifier_type="llm", classifier_llm_config=judge),
        ]
        for name, (scenario, down, reports) in scenarios.items():
            server.calls, server.down = [], set(down)
            plugin = GarPlugin(hand_router(), live_grid=False)
            deployments = [*server.deployments(["small", "large"], ["DE", "FR"]), spare, *others]
            router = litellm.Router(
                deployments, plugins=[plugin], num_retries=1, fallbacks=[{"green": ["spare"]}]
            )
            try:
                answer = await scenario(router)
            except Exception as error:
                answer = f"{type(error).__name__}: {error}"
            deadline = time.monotonic() + 10
            while plugin.traffic.totals().reported < reports and time.monotonic() < deadline:
                await asyncio.sleep(0.02)
            results[name] = figures(plugin.traffic) | {"answer": answer, "calls": server.calls}
            plugin.close()

        server.calls, server.bodies, server.down = [], [], {"small-FR"}
        plugin = GarPlugin(hand_router(POOL.with_models({"small": {"params": {"seed": 7}}})), live_grid=False)
        router = litellm.Router(
            server.deployments(["small", "large"], ["FR"]), plugins=[plugin], num_retries=1
        )
        await ask(router, "easy")
        results["params"] = [[body["model"], body.get("seed")] for body in server.bodies]
        plugin.close()
        try:
            GarPlugin(
                hand_router(POOL.with_models({"small": {"params": {"api_base": server.url}}})),
                live_grid=False,
            )
        except ValueError as error:
            results["reserved"] = str(error)
    return results


async def abilities():
    """The pool knows nothing of what its models take, so all that counts here is the deployments' word."""
    import litellm
    from serving_support import IMAGE, POOL, TOOL, easy, figures, hand_router

    from gar.gateway import GarPlugin

    picture = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
    shown = [{"role": "user", "content": [{"type": "input_image", "image_url": IMAGE["image_url"]["url"]}]}]
    long, add = easy(20_000)[0]["content"], {"name": "add", "input_schema": {"type": "object"}}

    def ask(messages, model="green", **options):
        return lambda router: router.acompletion(model, messages, **options)

    def anthropic(messages, **options):
        return lambda router: router.aanthropic_messages(
            model="green", messages=messages, max_tokens=9, **options
        )

    def responses(**options):
        return lambda router: router.aresponses(model="green", **options)

    async def sixty(router):
        kinds = ask(easy(20_000)), ask(easy(1, IMAGE)), ask(easy(), tools=[TOOL])
        return await asyncio.gather(*(kind(router) for kind in kinds * 20))

    async def thinking(router):
        with patch.dict(STATED, total_tokens=2010):
            await ask(chat("hard"))(router)

    scenarios = {
        "thinking": thinking,
        "plain": ask(easy(), metadata=(noted := {})),
        "sixty": sixty,
        "room": ask(easy(), max_completion_tokens=9000),
        "functions": ask(easy(), functions=[TOOL["function"]]),
        "stated needs": ask(easy(), metadata={"needs": "images"}),
        "stated models": ask(easy(), litellm_metadata={"allowed_models": "large"}),
        "anthropic image": anthropic(easy(1, picture)),
        "anthropic tools": anthropic(easy(), tools=[add]),
        "anthropic system": anthropic(easy(), system=long),
        "responses image": responses(input=shown),
        "responses tools": responses(input="easy", tools=[{"type": "function", **TOOL["function"]}]),
        "responses instructions": responses(input="easy", instructions=long),
        "responses room": responses(input="easy", max_output_tokens=9000),
        "routing fails": ask([*easy(1, IMAGE), *chat("boom")]),
        "by id, then routed": ask(easy(1, IMAGE), "green-small-FR", fallbacks=["green"]),
        "too long": ask(easy(200_000)),
        "only text": ask(easy(1, IMAGE), metadata={"allowed_models": ["small"]}),
        "by id": ask(easy(1, IMAGE), "green-small-FR"),
        "by id, anthropic": lambda r: r.aanthropic_messages(
            model="green-small-FR", messages=easy(1, picture), max_tokens=9
        ),
        "by id, not allowed": ask(easy(), "green-small-FR", metadata={"allowed_models": "large"}),
        "longer elsewhere": ask(easy(200_000), context_window_fallbacks=[{"green": ["spare"]}]),
        "fallback not allowed": ask(easy(200_000), fallbacks=["spare"], metadata={"allowed_models": "large"}),
    }
    results = {}
    with LLMServer() as server:
        deployments = server.deployments(["small", "large"], ["FR"])
        for deployment, able, usd in zip(deployments, (False, True), (1e-6, 1e-5), strict=True):
            deployment["model_info"] |= {"supports_vision": able, "supports_function_calling": able}
            deployment["model_info"]["max_input_tokens"] = 100_000 if able else 8000
            deployment["litellm_params"] |= {"input_cost_per_token": usd, "output_cost_per_token": usd}
        deployments += server.unrouted("spare", ["US"])
        listed = {"usd_per_m_input": 0, "usd_per_m_output": 20, "price_source": "a list"}
        for name, scenario in scenarios.items():
            server.calls, error = [], None
            plugin = GarPlugin(hand_router(POOL.with_models({"large": listed})), "small", live_grid=False)
            try:
                await scenario(litellm.Router(deepcopy(deployments), plugins=[plugin], num_retries=2))
            except Exception as raised:
                error = f"{type(raised).__name__}: {raised}"
            deadline, totals = time.monotonic() + 10, plugin.traffic.totals
            while totals().reported < totals().requests and time.monotonic() < deadline:
                await asyncio.sleep(0.02)
            results[name] = figures(plugin.traffic) | {"error": error, "calls": server.calls}
            results[name]["refused"] = plugin.health()["refused"]
            plugin.close()
    return results | {"signals": noted["routing_plugin_signals"]["gar"]}


async def cascades():
    import litellm
    from litellm.integrations.custom_logger import CustomLogger
    from serving_support import ANSWERS, SUM, TOOL, cascade_router, figures

    from gar.gateway import GarPlugin
    from gar.grid import FixedGrid

    class Spend(CustomLogger):
        async def async_log_success_event(self, kwargs, response_obj, start_time, end_time):
            row = kwargs["standard_logging_object"]
            spend.append([row["model_id"], row["completion_tokens"], row["response_cost"]])

    def ask(model="green", **options):
        async def scenario(router):
            reply = await router.acompletion(model, chat(SUM), **deepcopy(options))
            if options.get("stream"):
                return [chunk.model_dump() async for chunk in reply]
            return reply.model_dump() | {"headers": reply._hidden_params["additional_headers"]}

        return scenario

    async def twice(router):
        with patch.object(litellm, "cache", litellm.Cache()):
            await ask(caching=True)(router)
            await asyncio.sleep(0.5)
            return await ask(caching=True)(router)

    async def together(router):
        shared = {"allowed_regions": ["DE"]}
        replies = await asyncio.gather(
            *(router.acompletion("green", chat(SUM), metadata=shared) for _ in range(20))
        )
        return [reply.model for reply in replies]

    async def responses(router):
        return (await router.aresponses(model="green", input=SUM)).status

    async def anthropic(router):
        return (await router.aanthropic_messages(model="green", messages=chat(SUM), max_tokens=9000))["role"]

    async def broken(router):
        with patch("gar.traffic.chain.Run.answered", side_effect=RuntimeError(SUM)):
            return await ask()(router)

    scenarios = {
        "right": ("right", ask(), []),
        "wrong": ("wrong", ask(), []),
        "runaway": ("runaway", ask(), []),
        "own logprobs": ("right", ask(logprobs=True), []),
        "higher limit": ("runaway", ask(max_completion_tokens=7000), []),
        "lower limit": ("right", ask(max_tokens=20), []),
        "regions": ("wrong", ask(**ONLY_DE), []),
        "models": ("runaway", ask(metadata={"allowed_models": "small,spare"}), []),
        "team": ("runaway", ask(metadata={"user_api_key_team_id": "ours"}), []),
        "further fails": ("wrong", ask(fallbacks=["plain"]), ["large-FR"]),
        "cut, further fails": ("runaway", ask(), ["large-FR"]),
        "first fails": ("wrong", ask(), ["small-FR"]),
        "falls back": ("wrong", ask(num_retries=0, fallbacks=["plain"]), ["small-FR"]),
        "falls back by id": ("wrong", ask(num_retries=0, fallbacks=["green-small-DE"]), ["small-FR"]),
        "cached": ("wrong", twice, []),
        "together": ("wrong", together, []),
        "broken": ("wrong", broken, []),
        "stream": ("wrong", ask(stream=True), []),
        "tools": ("wrong", ask(tools=[TOOL]), []),
        "two answers": ("wrong", ask(n=2), []),
        "responses": ("wrong", responses, []),
        "anthropic": ("wrong", anthropic, []),
        "auto": ("wrong", ask("auto"), []),
    }
    results, spend = {}, []
    litellm.callbacks.append(Spend())
    with LLMServer() as server:
        for name, (kind, scenario, down) in scenarios.items():
            server.calls, server.bodies, server.down, spend[:] = [], [], set(down), []
            deployments = server.deployments(["small", "large", "spare"], ["DE", "FR"])
            for deployment in deployments:
                info = deployment["model_info"]
                small = info["gar_model"] == "small"
                server.answers[info["id"].removeprefix("green-")] = ANSWERS[kind if small else "right"]
                deployment["litellm_params"] |= {
                    "input_cost_per_token": 0,
                    "output_cost_per_token": 1 if small else 10,
                }
                if name == "team" and info["gar_model"] == "large":
                    info["team_id"] = "theirs"
            deployments += [*server.unrouted("plain", ["US"]), complexity_router("auto", "green")]
            alike = FixedGrid({"DE": 44, "FR": 40})  # so that a retry stays with the small model
            plugin = GarPlugin(
                cascade_router().replace(alike if name == "first fails" else None), live_grid=False
            )
            answer = await scenario(litellm.Router(deployments, plugins=[plugin], num_retries=1))
            deadline = time.monotonic() + 10
            while len(spend) < sum(one not in down for one in server.calls) and time.monotonic() < deadline:
                await asyncio.sleep(0.02)
            await asyncio.sleep(0.05)
            results[name] = figures(plugin.traffic) | {"answer": answer, "failures": plugin.failures}
            results[name] |= {"calls": server.calls, "bodies": server.bodies, "spend": list(spend)}
            results[name]["booked"] = plugin.traffic.totals().calls
            plugin.close()
    return results


async def efforts():
    """One deployment for both entries: "easy" gets the low effort, and "hard" the high."""
    import litellm
    from serving_support import by_choice, effort_router

    from gar.gateway import GarPlugin

    def ask(text, model="green", **options):
        return lambda router: router.acompletion(model, chat(text), **options)

    def responses(**options):
        return lambda router: router.aresponses(model="green", input="hard", **options)

    gpt, claude = "openai/gpt-5", "anthropic/claude-sonnet-4-5"
    scenarios = {
        "easy": (gpt, None, ask("easy")),
        "hard": (gpt, None, ask("hard")),
        "own effort": (gpt, None, ask("easy", reasoning_effort="high")),
        "pinned": (gpt, None, ask("easy", metadata={"allowed_models": "gpt-5@high"})),
        "by id": (gpt, None, ask("easy", "green-gpt-5-FR", reasoning_effort="high")),
        "responses": (gpt, None, responses(reasoning={"effort": "low", "summary": "auto"})),
        "own budget": (claude, None, ask("easy", thinking={"type": "enabled", "budget_tokens": 9000})),
        "capped": (gpt, 700, ask("hard")),
        "capped, own limit": (gpt, 700, ask("hard", max_completion_tokens=5000)),
        "capped responses": (gpt, 700, responses()),
        "capped thinking": (claude, 700, ask("hard")),
        "capped thinking, own limit": (claude, 700, ask("hard", max_tokens=4500)),
        "capped messages": (
            claude,
            700,
            lambda r: r.aanthropic_messages(model="green", messages=chat("hard"), max_tokens=9000),
        ),
    }
    results = {}
    with LLMServer() as server:
        for name, (model, cap, scenario) in scenarios.items():
            server.bodies, deployments = [], server.deployments(["gpt-5"], ["FR"])
            deployments[0]["litellm_params"]["model"] = model
            plugin = GarPlugin(effort_router(), live_grid=False)
            route = plugin.traffic.route
            plugin.traffic.route = lambda *known, route=route, cap=cap: route(*known)._replace(max_tokens=cap)
            await scenario(litellm.Router(deployments, plugins=[plugin]))
            results[name] = {"bodies": server.bodies, "by_choice": by_choice(plugin.traffic)}
            plugin.close()
    return results


def proxy(url, key):
    import openai

    create = openai.OpenAI(base_url=url, api_key=key, max_retries=0).chat.completions.create
    plain = create(model="green", messages=chat("What is 48 plus 15? zebra"), metadata={"dataset": "maths"})
    chunks = create(
        model="green", messages=chat("What is 2 plus 2?"), stream=True, metadata={"allowed_regions": "DE"}
    )
    results = {"plain": plain.choices[0].message.content}
    results["stream"] = "".join(c.choices[0].delta.content or "" for c in chunks if c.choices)
    try:
        create(model="green", messages=chat("Hello"), metadata={"allowed_regions": "PL"})
    except openai.BadRequestError as error:
        results["nowhere"] = str(error)
    return results


USAGE = {"stream_options": {"include_usage": True}}
BY_ID = [{"green": ["green-small-FR", "green-large-DE"]}]
# Behind its complexity router, LiteLLM retries only under a policy.
RETRY = {"model_group_retry_policy": {"auto": {"InternalServerErrorRetries": 1}}}
ONLY_DE = {"metadata": {"allowed_regions": ["DE"]}}

if __name__ == "__main__":
    run = {"sdk": sdk, "abilities": abilities, "cascades": cascades, "efforts": efforts}.get(sys.argv[1])
    print(json.dumps(asyncio.run(run()) if run else proxy(*sys.argv[2:])))
