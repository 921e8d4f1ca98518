"""The accounts of live traffic, in Prometheus's text format."""

import errno
import logging
import threading
import time
from collections.abc import Iterator

from prometheus_client import generate_latest, start_http_server
from prometheus_client.core import CounterMetricFamily as Counter
from prometheus_client.core import GaugeMetricFamily as Gauge
from prometheus_client.core import Metric, SummaryMetricFamily
from prometheus_client.registry import Collector

from gar._utils import GarError
from gar.traffic import Traffic
from gar.traffic.accounts import ROUTED, UNROUTED, Sums, Totals

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
STAND_BY_S = 2.0

_logger = logging.getLogger("gar.service")


class TrafficCollector(Collector):
    """A figure that can fall, as carbon does after a short answer, is a gauge: a counter would seem reset."""

    def __init__(self, traffic: Traffic) -> None:
        self.traffic = traffic

    def collect(self) -> Iterator[Metric]:
        with self.traffic.lock:
            release, totals = self.traffic.release, self.traffic.ledger.totals.copy()
        router, t = release.router, totals.of()
        choices = {(item.name, item.region): Sums() for item in router.choices.items} | totals.by_choice()
        for name, meaning in (
            ("requests", "Requests, by their first call."),
            ("calls", "Calls to models, with a cascade's further ones."),
        ):
            by_choice = Counter(f"gar_{name}", meaning, labels=["model", "region"])
            for choice, sums in choices.items():
                by_choice.add_metric(choice, getattr(sums, name))
            yield by_choice
        yield Counter("gar_cut", "Final answers that the router's token cap cut short.", t.cut)
        yield Counter("gar_violations", "Requests whose pick broke a limit.", t.violations)
        yield Counter("gar_feedback", "Calls whose real size was reported.", t.reported)
        yield Counter("gar_expired", "Calls that were forgotten before any feedback came.", t.expired)
        yield Gauge("gar_pending", "Calls that await feedback.", t.calls - t.reported - t.expired)
        yield Counter("gar_carbon_estimated_grams", "Modelled CO2e, as estimated when routed.", t.estimated_g)
        yield Counter("gar_carbon_reported_grams", "Modelled CO2e of the reported tokens.", t.reported_g)
        yield Counter("gar_carbon_baseline_grams", "The estimate for today's model.", t.baseline_g)
        total = t.summary()
        yield Gauge("gar_carbon_grams", "Reported CO2e, plus the others' estimates.", total["carbon_g"])
        yield Gauge("gar_saving_grams", "The baseline less the estimate.", total["saving_g"])
        yield Gauge("gar_waiting_saving_grams", "The part of that forecast from waiting.", t.waiting_saves_g)
        if total["cost_usd"] is not None:
            yield Gauge("gar_cost_usd", "Reported dollars, plus the others' estimates.", t.cost_usd)
        if total["saving_usd"] is not None:
            yield Gauge("gar_cost_baseline_usd", "What today's model would be billed.", t.baseline_usd)
            yield Gauge("gar_saving_usd", "The baseline less the cost.", t.saving_usd)
        yield Gauge("gar_unpriced", "Requests whose cost is not known.", total["unpriced"])
        yield Gauge("gar_uncompared", "Requests whose saving in dollars is not known.", total["uncompared"])
        yield Gauge("gar_unmetered", "Calls whose carbon is not known.", t.unmetered)
        yield Gauge("gar_lambda", "The price on carbon.", router.cascade.price)
        yield SummaryMetricFamily("gar_latency_seconds", "Reported latency.", t.timed, t.latency_ms / 1000)
        yield Counter("gar_late", "Reported latencies above the limit.", t.late)
        for pacer in router.dispatcher.pacers[:1]:
            yield Gauge("gar_budget_grams", "The budget on a request's mean CO2e.", pacer.budget_g)
        if (outlook := router.outlook) is not None:
            for name, value, meaning in (
                ("budget_kg", outlook.budget_kg, "The ceiling on this period's CO2e."),
                ("spent_kg", outlook.spent_kg, "This period's CO2e so far, routed or not."),
                ("projected_kg", outlook.projected_kg, "Its total, if the rest keeps the accuracy target."),
                ("holds", outlook.status == "holds", "1 while the ceiling and that target do not conflict."),
            ):
                yield Gauge(f"gar_ceiling_{name}", meaning, value)
        if (status := release.review.standing().status) != "none":
            yield Gauge("gar_certificate_holds", "1 while the accuracy promise applies.", status == "holds")
            yield Counter("gar_uncertified", "Requests that the certificate did not cover.", t.uncertified)
        if (store := self.traffic.store) is not None:
            yield Gauge("gar_ledger_up", "1 while the ledger can be written.", not store.problem)
        if self.traffic.share < 1 or totals.of(UNROUTED).requests:
            yield from _trial(totals, self.traffic.share)


def _trial(totals: Totals, share: float) -> Iterator[Metric]:
    arms = {arm: totals.of(arm) for arm in (ROUTED, UNROUTED)}
    yield Gauge("gar_share", "The share of the traffic that is routed.", share)
    yield Gauge("gar_shadow_saving_grams", "What routing the rest would save.", arms[UNROUTED].would_save_g)
    for kind, name, field, meaning in (
        (Counter, "gar_arm_requests", "requests", "Routed and unrouted requests."),
        (Gauge, "gar_arm_carbon_grams", "carbon_g", "Their CO2e."),
        (Gauge, "gar_arm_cost_usd", "cost_usd", "Their known dollars."),
    ):
        metric = kind(name, meaning, labels=["arm"])
        for arm, sums in arms.items():
            metric.add_metric([arm], getattr(sums, field))
        yield metric


def serve_metrics(traffic: Traffic | None, port: int = 9464, host: str = "127.0.0.1") -> None:
    """Serve the metrics from a thread. Of several workers on one ledger, the first to get the port does.

    The others stand by, and one takes over if that worker ends.
    """

    def bind() -> bool:
        try:
            start_http_server(port, host, TrafficCollector(traffic))  # type: ignore[arg-type]
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise GarError(
                    f"Cannot serve the metrics on {host}, port {port}: {error.strerror}."
                ) from None
            return False
        return True

    def stand_by() -> None:
        while not bind():
            time.sleep(STAND_BY_S)

    if traffic is not None and not bind():
        _logger.warning("Port %d is in use, as by another worker, so this one's metrics stand by.", port)
        threading.Thread(target=stand_by, name="gar-metrics", daemon=True).start()


def exposition(traffic: Traffic | None) -> bytes:
    return b"" if traffic is None else generate_latest(TrafficCollector(traffic))
