"""Saving and loading routers. The format is described in docs/cli.md.

Every later release must open these files. So the tables below name all that is stored, and to change one
is to make a new format version, with a saved file of its own in tests/fixtures.
"""

import json
from collections.abc import Iterable, Mapping
from io import BytesIO
from typing import Any, NamedTuple, TypeVar

import numpy as np
from pydantic import TypeAdapter

from gar import __version__, archive, dropins, policies
from gar.accuracy import LogisticAccuracyEstimator, SharedAccuracyEstimator
from gar.carbon import LinearCarbonEstimator
from gar.certificate import Certificate
from gar.errors import GarError
from gar.features import TextFeatures
from gar.files import StrPath, read_bytes, write_atomically
from gar.forecast import Forecaster
from gar.grid import FixedGrid, Grid, Series, TraceGrid
from gar.latency import QuantileLatencyEstimator
from gar.length import SharedLengthEstimator
from gar.pool import ModelMetadata, ModelPool, Region
from gar.queries import Queries
from gar.regions import MEAN_INTENSITY_2024, zone_of
from gar.router import GARRouter
from gar.settings import GarSettings

FORMAT, FORMAT_VERSION = "gar-router", 1
MANIFEST = "manifest.json"
MAX_MANIFEST_MB = 50

T = TypeVar("T")
Parts = dict[str, bytes]


class _Kind(NamedTuple):
    """What is stored of one class. The file's names are the attributes', less a trailing underscore."""

    cls: type
    values: tuple[str, ...] = ()
    arrays: tuple[str, ...] = ()
    dropin: tuple[str, str] | None = None  # a user's scikit-learn estimator, and its fitted copies


_LINEAR = ("weights_", "bias_")
_ESTIMATORS = {
    "features": {
        "text": _Kind(
            TextFeatures,
            ("topics", "reads_text_", "tags_"),
            ("centre_", "scale_", "terms_", "idf_", "basis_", "tag_weights_", "tag_bias_"),
        )
    },
    "accuracy": {
        "shared": _Kind(SharedAccuracyEstimator, (), _LINEAR),
        "logistic": _Kind(
            LogisticAccuracyEstimator, (), (*_LINEAR, "temperature_"), ("classifier", "classifiers_")
        ),
    },
    "latency": {
        "quantile": _Kind(
            QuantileLatencyEstimator,
            ("quantile", "uses_tokens_"),
            (*_LINEAR, "token_weights_"),
            ("regressor", "regressors_"),
        )
    },
    "length": {"shared": _Kind(SharedLengthEstimator, (), (*_LINEAR, "longest_"))},
    "carbon": {"linear": _Kind(LinearCarbonEstimator)},
}
_LIMITS = ("tau", "latency_ms", "gamma_l", "gamma_c", "price", "tolls")
_POLICIES = {
    "gar": _Kind(policies.Policy, _LIMITS),
    "fixed": _Kind(policies.Fixed, (*_LIMITS, "c_cap")),
    "epsilon": _Kind(policies.Epsilon, (*_LIMITS, "epsilon")),
    "target": _Kind(policies.Target, (*_LIMITS, "floors")),
    "primal-dual": _Kind(policies.PrimalDual, (*_LIMITS, "budget_g", "window", "eta")),
    "price": _Kind(policies.Price, _LIMITS),
    "most-accurate": _Kind(policies.MostAccurate, (*_LIMITS, "accuracies")),
    "budget": _Kind(policies.Budget, (*_LIMITS, "budget_g", "window", "headroom")),
}
_MODEL = ("name", "params_b", "regions", "joules_per_token", "joules_per_request", "joules_per_input_token",
          "ms_per_token", "energy_source")  # fmt: skip
_REGION = ("name", "latency_ms", "max_share")
_CERTIFICATE = ("price", "target", "confidence", "queries", "accuracy", "bound", "best_model",
                "best_accuracy", "keep", "more_queries", "task_mix", "conditions")  # fmt: skip
# The names in `dispatch.MOVING`, spelt out again so that a change there cannot alter the format unnoticed.
_STATE = {
    "pacer": ("price", "count", "spent", "recent", "recent_sum", "room", "base"),
    "caps": ("prices", "counts", "count", "total_cost"),
}
_PROBES = ("What is 17 * 23?", "Which of the following is true?\nA. x = 1\nB. f(x) < 0, for a café")


def save(router: GARRouter, path: StrPath) -> None:
    """Write a router to one file, whole or not at all."""
    write_atomically(path, to_bytes(router))


def load(path: StrPath) -> GARRouter:
    """The router in a file. It goes on where the saved one stopped. Loading runs no code from the file."""
    return from_bytes(read_bytes(path, archive.MAX_MB), str(path))


def to_bytes(router: GARRouter) -> bytes:
    """The content of a router's file. The same router always gives the same bytes."""
    parts: Parts = {}
    with router._lock:
        state = router.dispatcher.state()
    policy, pool = _kind_of(router.policy, _POLICIES), router.pool
    manifest = {
        "format": FORMAT,
        "version": FORMAT_VERSION,
        "written_by": f"gar {__version__}",
        "pool": {
            "models": [_values(model, _MODEL) for model in pool],
            "pue": pool.pue,
            "regions": [_values(region, _REGION) for region in pool.regions],
        },
        "settings": router.settings.model_dump(),
        "policy": {"kind": policy, "values": _values(router.policy, _POLICIES[policy].values)},
        "certificate": router.certificate and _values(router.certificate, _CERTIFICATE),
        "notes": router.notes,
        "reference_wh": router.choices.reference_wh,
        "grid": _store_grid(router.grid, pool, parts),
        "estimators": {role: _store_estimator(router.forecaster, role, parts) for role in _ESTIMATORS},
        "state": _moving(state),
    }
    parts["probe.npy"] = _npy(_probe(router.forecaster))
    try:
        text = json.dumps(manifest, indent=1, allow_nan=False, default=lambda value: value.tolist())
    except (ValueError, AttributeError):
        raise GarError("This router cannot be saved: one of its settings is not a finite number.") from None
    parts = {MANIFEST: text.encode()} | parts
    content = archive.pack(parts | {archive.CHECKSUMS: archive.checksums(parts)})
    from_bytes(content, "Nothing was saved: this router")  # better to learn it now than when it is needed
    return content


def from_bytes(content: bytes, source: str = "The file") -> GARRouter:
    """The router that `to_bytes` wrote. `source` names the file in messages."""
    try:
        parts = archive.unpack(content)
        if len(parts[MANIFEST]) > MAX_MANIFEST_MB * 1e6:
            raise ValueError(f"its manifest is past the limit of {MAX_MANIFEST_MB} MB")
        manifest = json.loads(parts[MANIFEST])
        if manifest["format"] != FORMAT or manifest["version"] < 1:
            raise ValueError("it has another format")
        if manifest["version"] <= FORMAT_VERSION:
            if parts[archive.CHECKSUMS] != archive.checksums(parts):
                raise ValueError("its content does not match its checksums")
            return _router(manifest, parts)
    except dropins.Unusable as error:
        raise GarError(f"{source}: {error}") from None
    except Exception as error:  # zipfile, zlib, json, NumPy and skops each fail in ways of their own
        cause = f"it lacks {error}" if isinstance(error, KeyError) else " ".join(str(error).split())
        raise GarError(
            f"{source} is damaged, or is not a GAR router ({cause.rstrip('.') or 'it is cut short':.200}). "
            "Copy it again, or make a new one with gar fit."
        ) from error
    raise GarError(
        f"{source} has format version {manifest['version']}, from a newer GAR. This one reads up to "
        f"version {FORMAT_VERSION}. Upgrade GAR."
    )


def _router(manifest: dict[str, Any], parts: Parts) -> GARRouter:
    stored, certificate = manifest["pool"], manifest["certificate"]
    models = [_record(ModelMetadata, model, _MODEL) for model in stored["models"]]
    pool = ModelPool(models, stored["pue"], [_record(Region, one, _REGION) for one in stored["regions"]])
    made = {role: _estimator(manifest["estimators"][role], role, pool, parts) for role in _ESTIMATORS}
    kind = _POLICIES[manifest["policy"]["kind"]]
    router = GARRouter(
        pool,
        made["accuracy"],
        made["latency"],
        made["carbon"],
        settings=GarSettings(**manifest["settings"]),
        policy=_record(kind.cls, manifest["policy"]["values"], kind.values),
        grid=_grid(manifest["grid"], parts),
        length_estimator=made["length"],
        features=made["features"],
        reference_wh=float(manifest["reference_wh"]),
        certificate=certificate and _record(Certificate, certificate, _CERTIFICATE),
        notes=tuple(map(str, manifest["notes"])),
    )
    if _layout(manifest["state"]) != _layout(_moving(router.dispatcher.state())):
        raise ValueError("its budget's state does not fit its policy")
    router.dispatcher.restore(manifest["state"])
    now, then = _probe(router.forecaster), _array(parts, "probe.npy")
    if now.shape != then.shape or not np.allclose(now, then, rtol=1e-4, atol=1e-7):
        raise ValueError("its estimators no longer give the estimates that they gave when it was saved")
    return router


def _probe(forecaster: Forecaster) -> np.ndarray:
    """Estimates for two made-up queries. They are stored, to show on loading that nothing has changed."""
    queries = Queries(len(_PROBES), estimated_tokens=np.array([100, 300.0]))
    if forecaster.features is None:
        width = len(forecaster.accuracy.weights_)
        queries.features = np.sin(np.arange(queries.n * width)).reshape(queries.n, width)
    else:
        queries.prompt = np.array(_PROBES, dtype=object)
        queries = forecaster.features.transform(queries)
    with np.errstate(all="ignore"):
        columns = list(forecaster.predict(queries))
        if forecaster.length is not None:
            columns.append(forecaster.length.predict(queries))
    return np.nan_to_num(np.array(columns))


def _store_estimator(forecaster: Forecaster, role: str, parts: Parts) -> dict[str, Any] | None:
    if (estimator := getattr(forecaster, role)) is None:
        return None
    name = _kind_of(estimator, _ESTIMATORS[role])
    kind = _ESTIMATORS[role][name]
    for array in kind.arrays:
        if not hasattr(estimator, array):
            raise GarError(f"{kind.cls.__name__} is not fitted, so it cannot be saved. Call its fit() first.")
        parts[f"{role}/{array.rstrip('_')}.npy"] = _npy(getattr(estimator, array))
    if kind.dropin and getattr(estimator, kind.dropin[0]) is not None:
        parts[f"{role}/dropin.skops"] = dropins.to_bytes(*(getattr(estimator, a) for a in kind.dropin))
    return {"kind": name, "values": _values(estimator, kind.values)}


def _estimator(stored: dict[str, Any] | None, role: str, pool: ModelPool, parts: Parts) -> Any:
    if stored is None:
        return None
    kind = _ESTIMATORS[role][stored["kind"]]
    estimator = kind.cls() if role in ("features", "carbon") else kind.cls(pool)
    attributes = {name: stored["values"][name.rstrip("_")] for name in kind.values}
    attributes |= {name: _array(parts, f"{role}/{name.rstrip('_')}.npy") for name in kind.arrays}
    if kind.dropin:
        content = parts.get(f"{role}/dropin.skops")
        width = len(attributes["weights_"]) + bool(attributes.get("uses_tokens_"))
        dropin = dropins.from_bytes(content, width) if content else (None, {})
        attributes |= zip(kind.dropin, dropin, strict=True)
    if kind.cls is LogisticAccuracyEstimator:
        attributes["_fitted_on"] = None
    vars(estimator).update(attributes)
    return estimator


def _store_grid(grid: Grid, pool: ModelPool, parts: Parts) -> dict[str, Any]:
    """Only the pool's zones. A live grid is a service, not data, so what it falls back on is stored."""
    if type(grid) not in (FixedGrid, TraceGrid):
        from gar.grid import LiveGrid

        if not isinstance(grid, LiveGrid):
            raise _refusal(grid, "FixedGrid, TraceGrid and LiveGrid")
        return _store_grid(grid.fallback, pool, parts)
    zones = list(dict.fromkeys(zone_of(choice.region) for choice in pool.choices))
    fixed, series = (grid.fixed, grid.series) if isinstance(grid, TraceGrid) else (grid, {})
    assert isinstance(fixed, FixedGrid)
    traces = [zone for zone in zones if zone in series]
    parts |= {f"grid/{i}.npy": _npy(np.array(series[zone])) for i, zone in enumerate(traces)}
    return {
        "traces": traces,
        "custom": {zone: fixed.custom[zone] for zone in zones if zone in fixed.custom},
        "built_in": {zone: MEAN_INTENSITY_2024[zone] for zone in zones if zone in MEAN_INTENSITY_2024},
    }


def _grid(stored: dict[str, Any], parts: Parts) -> Grid:
    # Should a release revise its built-in figures, the router keeps those that it was fitted with.
    revised = {zone: g for zone, g in stored["built_in"].items() if g != MEAN_INTENSITY_2024.get(zone)}
    fixed = FixedGrid(revised | stored["custom"])
    series = {zone: Series(*_array(parts, f"grid/{i}.npy")) for i, zone in enumerate(stored["traces"])}
    return TraceGrid(series, fixed) if series else fixed


def _kind_of(thing: object, kinds: Mapping[str, _Kind]) -> str:
    """The exact class counts: a subclass would come back without what it changed."""
    for name, kind in kinds.items():
        if type(thing) is kind.cls:
            return name
    raise _refusal(thing, ", ".join(kind.cls.__name__ for kind in kinds.values()))


def _refusal(thing: object, known: str) -> GarError:
    return GarError(
        f"A router with a {type(thing).__name__} cannot be saved, since a router's file holds no code. "
        f"In that place, GAR can save: {known}."
    )


def _values(thing: object, names: Iterable[str]) -> dict[str, Any]:
    return {name.rstrip("_"): getattr(thing, name) for name in names}


def _record(cls: type[T], stored: dict[str, Any], names: Iterable[str]) -> T:
    """A dataclass from its stored fields, once their types are checked."""
    fields = {name: stored[name] for name in names}
    TypeAdapter(cls).validate_json(json.dumps(fields, allow_nan=False), strict=True)
    return cls(**fields)


def _moving(state: dict[str, Any]) -> dict[str, Any]:
    return {part: {n: held[n] for n in _STATE[part] if n in held} for part, held in state.items()}


def _layout(state: dict[str, Any]) -> dict[tuple[str, str], tuple[bool, tuple[int, ...]]]:
    return {
        (part, name): (bool(np.isfinite(value).all()), np.shape(value))
        for part, held in state.items()
        for name, value in held.items()
    }


def _npy(array: np.ndarray) -> bytes:
    buffer = BytesIO()
    np.save(buffer, array, allow_pickle=False)
    return buffer.getvalue()


def _array(parts: Parts, name: str) -> np.ndarray:
    array = np.lib.format.read_array(BytesIO(parts[name]), allow_pickle=False)
    if array.dtype.kind not in "fi" or not np.isfinite(array).all():
        raise ValueError(f"{name} holds something other than finite numbers")
    return array
