"""What Energy-Charts and Electricity Maps are asked, and how their replies are read."""

import re
import time
from abc import ABC, abstractmethod
from datetime import UTC, datetime
from email.utils import mktime_tz, parsedate_tz
from functools import cache
from typing import ClassVar, Literal, NamedTuple
from urllib.parse import urlsplit

import httpx
from pydantic import AwareDatetime, BaseModel, FiniteFloat

from gar._utils import GarError
from gar.data.regions import country_of, zone_of
from gar.grid.times import DAY_S, HOUR_S

HISTORY_S = 7 * DAY_S
FORECAST_S = 3 * DAY_S  # more than the provider's forecast reaches
MAX_REPLY_BYTES = 2_000_000
MAX_LIVE_INTENSITY = 3000.0

ENERGY_CHARTS_URL = "https://api.energy-charts.info"
ELECTRICITY_MAPS_URL = "https://api.electricitymaps.com/v3"
BIDDING_ZONES = ("DE-LU", "FR", "NL", "BE", "AT", "PL", "DK1")  # shown if no region is asked for
# Those that /co2eq had figures for when a third party tried every country, in September 2026.
LIVE_COUNTRIES = (
    "AT", "BA", "BE", "BG", "CH", "CY", "CZ", "DE", "DK", "EE", "ES", "FI", "FR", "GB", "GE", "GR", "HR",
    "HU", "IT", "LT", "LU", "LV", "MD", "ME", "NL", "NO", "PL", "PT", "RO", "RS", "SE", "SI", "SK", "XK",
)  # fmt: skip
# The provider's specification puts these prices under CC BY 4.0. All others are for private use only.
_OPEN_PRICES = (*BIDDING_ZONES, "CH", "CZ", "DK2", "HU", "IT-North", "NO2", "SE4", "SI")
_BIDDING_ZONE_OF = {zone_of(name): name for name in _OPEN_PRICES} | {"LU": "DE-LU"}
_tls = cache(httpx.create_ssl_context)  # Loading the certificates costs more than a request.


class Point(NamedTuple):
    """A value that holds from `start` up to `end`."""

    start: FiniteFloat
    end: FiniteFloat
    value: FiniteFloat
    forecast: bool


class FetchError(Exception):
    """A request gave no data. The message never quotes the reply, which could echo the key."""

    def __init__(self, message: str, *, pause_s: float = 0, lasting: bool = False) -> None:
        super().__init__(message)
        self.pause_s = pause_s  # How long the provider wants no request at all.
        self.lasting = lasting  # Whether asking again soon is pointless.


class Endpoint(ABC):
    """One URL of one provider, which gives one quantity for one zone at a time."""

    source: ClassVar[str]
    quantity: ClassVar[Literal["intensity", "price"]]
    path: ClassVar[str]
    official_url: ClassVar[str]
    url_setting: ClassVar[str]

    def __init__(self, base_url: str, per_minute: int, key: str = "") -> None:
        try:
            parts = urlsplit(base_url.strip())
            usable = (
                parts.scheme in ("http", "https") and httpx.URL(base_url.strip()).host and not parts.query
            )
        except (ValueError, httpx.InvalidURL):
            usable = False
        if not usable:
            raise GarError(f"{self.url_setting} is not a base URL. Give one like {self.official_url}.")
        if not re.fullmatch(r"[!-~]*", key):
            raise GarError("ELECTRICITYMAPS_API_KEY holds a space or a special character. Copy it again.")
        self.url = base_url.strip().rstrip("/") + self.path
        official = self.url == self.official_url + self.path
        self.mirror = None if official else parts.netloc.rpartition("@")[2]
        self.per_minute = per_minute
        self._headers = {"auth-token": key} if key else {}

    @abstractmethod
    def area(self, zone: str) -> str | None:
        """The zone that is fetched for this one, and which others may share. None if there is none."""

    @abstractmethod
    def _query(self, zone: str, now: float) -> dict[str, str]: ...

    @abstractmethod
    def _read(self, body: bytes, zone: str) -> tuple[list[Point], str | None]: ...

    def fetch(self, zone: str, now: float, timeout_s: float) -> tuple[list[Point], str | None]:
        """The zone's points in order of time, and their licence. Raises FetchError if there are none."""
        body = self._download(self._query(zone, now), now, timeout_s)
        try:
            points, licence = self._read(body, zone)
        except ValueError:
            raise FetchError("the reply is not the JSON that this endpoint should give") from None
        if not points:
            raise FetchError("the reply holds no data")
        return points, licence

    def _download(self, query: dict[str, str], now: float, timeout_s: float) -> bytes:
        deadline = time.monotonic() + timeout_s
        body = bytearray()
        try:
            # Redirects are not followed: httpx would hand the key to the next host.
            with httpx.stream(
                "GET", self.url, params=query, headers=self._headers, timeout=timeout_s, verify=_tls()
            ) as got:
                if got.status_code != httpx.codes.OK:
                    raise self._refusal(got, now)
                for chunk in got.iter_bytes():
                    body += chunk
                    if len(body) > MAX_REPLY_BYTES:
                        raise FetchError(f"the reply is longer than {MAX_REPLY_BYTES / 1e6:g} MB")
                    if time.monotonic() > deadline:
                        raise httpx.ReadTimeout("too slow")
        except httpx.TimeoutException:
            raise FetchError(f"no answer within {timeout_s:g} s") from None
        except (httpx.HTTPError, OSError, ValueError) as error:
            raise FetchError(f"the connection failed ({type(error).__name__})") from None
        return bytes(body)

    def _refusal(self, reply: httpx.Response, now: float) -> FetchError:
        code = reply.status_code
        pause_s = retry_after_s(reply.headers.get("Retry-After", ""), now)
        if code == 429:
            return FetchError("the rate limit was reached (HTTP 429)", pause_s=pause_s or 60)
        if code in (401, 403) and self._headers:
            return FetchError(f"ELECTRICITYMAPS_API_KEY gives no access to it (HTTP {code})", lasting=True)
        if code == 404:
            return FetchError("the provider has no data (HTTP 404)", lasting=True)
        if reply.is_redirect:
            return FetchError(f"a redirect (HTTP {code}); set {self.url_setting} to the final address")
        return FetchError(f"the provider answered HTTP {code}", pause_s=pause_s)


class _Intensities(BaseModel):
    unix_seconds: list[FiniteFloat]
    co2eq: list[float | None] | None = None
    co2eq_forecast: list[float | None] | None = None
    license_info: str | None = None


class _Prices(BaseModel):
    unix_seconds: list[FiniteFloat]
    price: list[FiniteFloat | None]
    unit: str = "EUR / MWh"
    license_info: str | None = None


class _Hour(BaseModel):
    datetime: AwareDatetime
    carbonIntensity: float | None = None
    isEstimated: bool | None = None
    emissionFactorType: str | None = None


class _History(BaseModel):
    zone: str | None = None
    history: list[_Hour] = []


class _EnergyCharts(Endpoint):
    source = "Energy-Charts"
    official_url = ENERGY_CHARTS_URL
    url_setting = "GAR_GRID_URL"

    def _range(self, now: float, back_s: float, ahead_s: float = DAY_S) -> dict[str, str]:
        # The default range is the local day, which is empty after midnight. The day ahead bridges outages.
        ends = {"start": now - back_s, "end": now + ahead_s}
        return {name: f"{datetime.fromtimestamp(at, UTC):%Y-%m-%dT%H:00Z}" for name, at in ends.items()}


class EnergyChartsIntensity(_EnergyCharts):
    """Measurements up to about two hours ago, then a forecast. It knows countries, so DK1 gets Denmark's."""

    quantity = "intensity"
    path = "/co2eq"

    def area(self, zone: str) -> str | None:
        return country if (country := country_of(zone)) in LIVE_COUNTRIES else None

    def _query(self, zone: str, now: float) -> dict[str, str]:
        return {"country": "uk" if zone == "GB" else zone.lower(), **self._range(now, HISTORY_S, FORECAST_S)}

    def _read(self, body: bytes, zone: str) -> tuple[list[Point], str | None]:
        reply = _Intensities.model_validate_json(body)
        nulls = [None] * len(reply.unix_seconds)
        rows = zip(reply.unix_seconds, reply.co2eq or nulls, reply.co2eq_forecast or nulls, strict=True)
        slots = {
            start: (measured, False) if _plausible(measured) else (_plausible(forecast), True)
            for start, measured, forecast in rows
        }
        return _points(slots), reply.license_info or "CC BY 4.0, Energy-Charts.info"


class EnergyChartsPrice(_EnergyCharts):
    """The day-ahead price in EUR/MWh, which can be negative."""

    quantity = "price"
    path = "/price"

    def area(self, zone: str) -> str | None:
        return zone_of(_BIDDING_ZONE_OF[zone]) if zone in _BIDDING_ZONE_OF else None

    def _query(self, zone: str, now: float) -> dict[str, str]:
        return {"bzn": _BIDDING_ZONE_OF[zone], **self._range(now, HOUR_S)}

    def _read(self, body: bytes, zone: str) -> tuple[list[Point], str | None]:
        reply = _Prices.model_validate_json(body)
        if reply.unit.replace(" ", "").upper() != "EUR/MWH":
            raise FetchError("the prices are not in EUR/MWh", lasting=True)
        slots = {start: (price, False) for start, price in zip(reply.unix_seconds, reply.price, strict=True)}
        return _points(slots), reply.license_info


class ElectricityMapsIntensity(Endpoint):
    """The last 24 hours, up to the present one. An hour that the provider estimated counts as forecast."""

    source = "Electricity Maps"
    quantity = "intensity"
    path = "/carbon-intensity/history"
    official_url = ELECTRICITY_MAPS_URL
    url_setting = "GAR_ELECTRICITYMAPS_URL"

    def area(self, zone: str) -> str | None:
        # Names of private sites, such as "rack-7", are not sent out.
        return zone if re.fullmatch(r"[A-Z]{2}(-[A-Z][A-Z0-9]*)*", zone) else None

    def _query(self, zone: str, now: float) -> dict[str, str]:
        return {"zone": zone, "disableCallerLookup": "true"}

    def _read(self, body: bytes, zone: str) -> tuple[list[Point], str | None]:
        reply = _History.model_validate_json(body)
        if reply.history and reply.zone != zone:
            raise FetchError("the reply is for another zone, so this one is unknown there", lasting=True)
        if any(hour.emissionFactorType not in (None, "lifecycle") for hour in reply.history):
            raise FetchError("the figures are not life-cycle intensity", lasting=True)
        slots = {
            hour.datetime.timestamp(): (_plausible(hour.carbonIntensity), bool(hour.isEstimated))
            for hour in reply.history
        }
        return _points(slots), "the terms of your key"


def _plausible(intensity: float | None) -> float | None:
    # No grid is at zero over its life cycle. A zero is a hole in the feed, and would draw all traffic.
    return intensity if intensity is not None and 0 < intensity <= MAX_LIVE_INTENSITY else None


def _points(slots: dict[float, tuple[float | None, bool]]) -> list[Point]:
    """Each value lasts for the shorter of the steps beside it, so none is stretched over a hole."""
    starts = sorted(slots)
    points = []
    for i, start in enumerate(starts):
        value, forecast = slots[start]
        if value is not None:
            steps = [abs(other - start) for other in starts[max(i - 1, 0) : i + 2] if other != start]
            points.append(Point(start, start + min([HOUR_S, *steps]), value, forecast))
    return points


def retry_after_s(header: str, now: float) -> float:
    """Retry-After is a number of seconds or a date. 0 if it is neither, and at most a day.

    >>> retry_after_s("120", 0), retry_after_s("Thu, 01 Jan 1970 00:05:00 GMT", 60), retry_after_s("?", 0)
    (120.0, 240.0, 0.0)
    """
    try:
        date = parsedate_tz(header)
        seconds = float(mktime_tz(date) - now if date else header)
    except (ValueError, OverflowError):
        return 0.0
    return min(seconds, DAY_S) if seconds > 0 else 0.0
