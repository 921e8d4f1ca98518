"""A router's parts as a file, and back. The format is described in docs/cli.md.

Every later release must open these files. They hold the names of dataclasses' fields and of the attributes
in `_ESTIMATORS`, so to rename one is to make a new format version, with a step in `_upgraded`.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields
from io import BytesIO
from typing import Any, NamedTuple, TypeVar, get_type_hints

import numpy as np
from pydantic import ConfigDict, TypeAdapter

from gar import __version__, estimators
from gar._utils import GarError
from gar.data import ModelMetadata, ModelPool, Queries, Region, place_of
from gar.estimators.features import Embed
from gar.estimators.judge import Judge
from gar.estimators.novelty import NoveltyEstimator
from gar.grid import FixedGrid, Grid, Series, TraceGrid
from gar.policies import Choices, policy_named
from gar.policies.caps import upgraded_state
from gar.policies.cascade.chains import Plan
from gar.policies.cascade.policy import Tuning
from gar.policies.certificate import Certificate
from gar.policies.safeguards import Safeguards
from gar.policies.today import Mix
from gar.router import archive, scikit_learn
from gar.router.archive import Unusable
from gar.router.settings import GarSettings

FORMAT, FORMAT_VERSION = "gar-router", 4
MANIFEST = "manifest.json"
MAX_MANIFEST_MB = 50

T = TypeVar("T")
Parts = dict[str, bytes]


class _Kind(NamedTuple):
    """What is stored of one class. The file's names are the attributes', less a trailing underscore."""

    cls: type
    values: tuple[str, ...] = ()
    arrays: tuple[str, ...] = ()
    scikit_learn: tuple[str, str] | None = None  # the user's estimator, and its fitted copies


_TAGS = ("tag_weights_", "tag_bias_")
_LINEAR = ("weights_", "bias_")
_ESTIMATORS = {
    "features": {
        "text": _Kind(
            estimators.TextFeatures,
            ("topics", "pairs_", "lines_", "reads_text_", "tags_"),
            ("centre_", "scale_", "terms_", "idf_", "basis_", *_TAGS),
        ),
        "embeddings": _Kind(
            estimators.EmbeddingFeatures, ("reads_text_", "tags_"), ("centre_", "scale_", *_TAGS)
        ),
    },
    "accuracy": {
        "shared": _Kind(estimators.SharedAccuracyEstimator, (), _LINEAR),
        "logistic": _Kind(
            estimators.LogisticAccuracyEstimator,
            (),
            (*_LINEAR, "temperature_"),
            ("classifier", "classifiers_"),
        ),
    },
    "latency": {
        "quantile": _Kind(
            estimators.QuantileLatencyEstimator,
            ("quantile", "uses_tokens_"),
            (*_LINEAR, "token_weights_"),
            ("regressor", "regressors_"),
        )
    },
    "length": {"shared": _Kind(estimators.SharedLengthEstimator, (), (*_LINEAR, "longest_"))},
    "novelty": {"clusters": _Kind(NoveltyEstimator, (), (*_LINEAR, "offsets_", "scale_"))},
    "judge": {
        "linear": _Kind(
            Judge,
            (),
            ("words_", "centre_", "expects_", "lengths_", "reach_", "reading_", "update_", "pairs_", "cuts_"),
        )
    },
    "carbon": {"linear": _Kind(estimators.LinearCarbonEstimator)},
}
_PROBES = ("What is 17 * 23?", "Which of the following is true?\nA. x = 1\nB. f(x) < 0, for a café")


def write(router: Any) -> bytes:
    """The content of a `GARRouter`'s file."""
    parts: Parts = {}
    predictor, choices, policy, pool = router.predictor, router.choices, router.policy, router.pool
    manifest = {
        "format": FORMAT,
        "version": FORMAT_VERSION,
        "written_by": f"gar {__version__}",
        "pool": {
            "models": list(map(_fields, pool)),
            "pue": pool.pue,
            "regions": list(map(_fields, pool.regions)),
        },
        "settings": dict(router.settings),
        "policy": {"kind": policy.name, "values": _fields(policy, but=("certificate", "notes"))},
        "certificate": policy.certificate and _fields(policy.certificate, but=("void",)),
        "notes": router.notes,
        "reference_wh": choices.reference_wh,
        "served": choices.served and _fields(choices.served),
        "grid": _store_grid(router.grid, pool, parts),
        "estimators": {role: _store_estimator(getattr(predictor, role), role, parts) for role in _ESTIMATORS},
        "state": router.dispatcher.state(),
    }
    parts["probe.npy"] = _npy(_probe(predictor))
    try:
        text = json.dumps(manifest, indent=1, allow_nan=False, default=_plain)
    except (ValueError, TypeError):
        raise GarError(
            "This router cannot be saved: one of its settings, or a field of its policy, is not a finite "
            "number, a text, or a list or dict of those."
        ) from None
    parts = {MANIFEST: text.encode()} | parts
    return archive.pack(parts | {archive.CHECKSUMS: archive.checksums(parts)})


def read(content: bytes, source: str, embed: Embed | None, assemble: Callable[..., Any]) -> Any:
    """The router that `assemble` makes of a file's parts, with its state restored."""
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
            router = assemble(*_parts_of(_upgraded(manifest), parts, embed))
            if not all(np.isfinite(v).all() for one in manifest["state"].values() for v in one.values()):
                raise ValueError("its budget's state is not finite")
            router.dispatcher.restore(manifest["state"])
            return router
    except Unusable as error:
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


def _upgraded(manifest: dict[str, Any]) -> dict[str, Any]:
    """The manifest of any earlier version, as this version writes it."""
    if manifest["version"] == 1:
        policy, values = manifest["policy"], manifest["policy"]["values"]
        values["shadow_prices"] = values.pop("tolls")
        manifest["estimators"]["novelty"] = None
        if features := manifest["estimators"]["features"]:
            features["values"] |= {"pairs": True, "lines": []}
        values["loose_caps"] = "caps" in manifest["state"]
        manifest["state"] = upgraded_state(manifest["state"])
        if policy["kind"] == "most-accurate":
            policy["kind"], values["price"] = "price", None
        if policy["kind"] == "price":
            values |= {name: manifest["settings"][name] for name in ("keep", "accuracy", "confidence")}
    if manifest["version"] <= 2:
        manifest["estimators"]["judge"] = None
    if manifest["version"] <= 3:
        manifest["served"] = None
    return manifest


def _parts_of(manifest: dict[str, Any], parts: Parts, embed: Embed | None) -> tuple[Any, ...]:
    stored, certificate = manifest["pool"], manifest["certificate"]
    models = [_record(ModelMetadata, model) for model in stored["models"]]
    pool = ModelPool(models, stored["pue"], [_record(Region, one) for one in stored["regions"]])
    try:
        kind = policy_named(manifest["policy"]["kind"])
    except GarError as error:
        raise Unusable(str(error)) from None
    if gone := manifest["policy"]["values"].keys() - {field.name for field in fields(kind)}:
        raise Unusable(f"Its policy was saved with the field {min(gone)}, which {kind.__name__} now lacks.")
    policy = _record(kind, manifest["policy"]["values"])
    policy = policy.replace(certificate=certificate and _record(Certificate, certificate))
    settings = GarSettings(**manifest["settings"])

    steps = {role: _estimator(manifest["estimators"][role], role, pool, parts) for role in _ESTIMATORS}
    if isinstance(steps["features"], estimators.EmbeddingFeatures) != (embed is not None):
        raise Unusable(
            "It was fitted with a features function, and a file holds no code. Give that function again: "
            "gar.load(path, features=...)."
            if embed is None
            else "It was fitted without a features function. Leave that argument out."
        )
    predictor = estimators.Predictor(**steps, pool=pool)
    _check_probe(predictor, _array(parts, "probe.npy"), embed)
    grid, served = _grid(manifest["grid"], parts), manifest["served"] and _record(Mix, manifest["served"])
    choices = Choices(pool, grid, float(manifest["reference_wh"]), served=served, **settings.siting)
    choices.today_usd(np.zeros((0, len(pool))))  # a damaged mix fails now, and not at the first request
    return predictor, choices, policy, settings, tuple(map(str, manifest["notes"]))


def _check_probe(predictor: estimators.Predictor, then: np.ndarray, embed: Embed | None) -> None:
    if embed is None:
        now = _probe(predictor)
        if now.shape != then.shape or not np.allclose(now, then, rtol=1e-4, atol=1e-7):
            raise ValueError("its estimators no longer give the estimates that they gave when it was saved")
        return
    predictor.features.embed = embed
    with suppress(GarError):  # A neural model's last digits vary with the hardware.
        if np.allclose(_probe(predictor), then, rtol=1e-2, atol=1e-7):
            return
    raise Unusable("That features function does not give the embeddings that it was fitted with.")


def _probe(predictor: estimators.Predictor) -> np.ndarray:
    """Estimates for two made-up queries. They are stored, to show on loading that nothing has changed."""
    queries = Queries(len(_PROBES), estimated_tokens=np.array([100, 300.0]))
    if predictor.features is None:
        width = len(predictor.accuracy.weights_)
        queries.features = np.sin(np.arange(queries.n * width)).reshape(queries.n, width)
    else:
        queries.prompt = np.array(_PROBES, dtype=object)
        # One at a time, which needs no sparse matrices: to import them would slow the start of `gar route`.
        read = [predictor.features.transform(one) for one in queries.chunks(1)]
        queries.features = np.vstack([one.features for one in read])
    with np.errstate(all="ignore"):
        columns = list(predictor.predict(queries)[:4])
        if predictor.length is not None:
            columns.append(predictor.length.predict(queries))
    return np.nan_to_num(np.array(columns))


def _store_estimator(estimator: Any, role: str, parts: Parts) -> dict[str, Any] | None:
    if estimator is None:
        return None
    # The exact class counts: a subclass would come back without what it changed.
    names = {kind.cls: name for name, kind in _ESTIMATORS[role].items()}
    if type(estimator) not in names:
        raise _refusal(estimator, ", ".join(cls.__name__ for cls in names))
    kind = _ESTIMATORS[role][names[type(estimator)]]
    for array in kind.arrays:
        if not hasattr(estimator, array):
            raise GarError(f"{kind.cls.__name__} is not fitted, so it cannot be saved. Call its fit() first.")
        parts[f"{role}/{array.rstrip('_')}.npy"] = _npy(getattr(estimator, array))
    if kind.scikit_learn and getattr(estimator, kind.scikit_learn[0]) is not None:
        parts[f"{role}/dropin.skops"] = scikit_learn.to_bytes(
            *(getattr(estimator, a) for a in kind.scikit_learn)
        )
    values = {name.rstrip("_"): getattr(estimator, name) for name in kind.values}
    return {"kind": names[type(estimator)], "values": values}


def _estimator(stored: dict[str, Any] | None, role: str, pool: ModelPool, parts: Parts) -> Any:
    if stored is None:
        return None
    kind = _ESTIMATORS[role][stored["kind"]]
    estimator: Any = object.__new__(kind.cls)
    attributes = {name: stored["values"][name.rstrip("_")] for name in kind.values}
    attributes |= {name: _array(parts, f"{role}/{name.rstrip('_')}.npy") for name in kind.arrays}
    if kind.scikit_learn:
        content = parts.get(f"{role}/dropin.skops")
        width = len(attributes["weights_"]) + bool(attributes.get("uses_tokens_"))
        fitted = scikit_learn.from_bytes(content, width) if content else (None, {})
        attributes |= zip(kind.scikit_learn, fitted, strict=True)
    vars(estimator).update(attributes, pool=pool)
    return estimator


def _store_grid(grid: Grid, pool: ModelPool, parts: Parts) -> dict[str, Any]:
    """Only the pool's zones. A live grid is a service, not data, so what it falls back on is stored."""
    if type(grid) not in (FixedGrid, TraceGrid):
        from gar.grid import LiveGrid

        if not isinstance(grid, LiveGrid):
            raise _refusal(grid, "FixedGrid, TraceGrid and LiveGrid")
        return _store_grid(grid.fallback, pool, parts)
    fixed, series = (grid.fixed, grid.series) if isinstance(grid, TraceGrid) else (grid, {})
    assert isinstance(fixed, FixedGrid)
    places = {place_of(region): grid.place_for(region) for region in reversed(pool.region_names)}
    used = sorted(set(filter(None, places.values())))
    traces = [place for place in used if place in series]
    parts |= {f"grid/{i}.npy": _npy(np.array(series[place])) for i, place in enumerate(traces)}
    means = {place: fixed.built_in(place) for place, source in places.items() if source is None}
    return {
        "traces": traces,
        "custom": {place: fixed.custom[place] for place in used if place in fixed.custom},
        "years": {place: fixed.years[place] for place in used if place in fixed.years},
        "draws_on": {place: source for place, source in places.items() if source not in (None, place)},
        "built_in": {place: float(mean) for place, mean in means.items() if mean is not None},
    }


def _grid(stored: dict[str, Any], parts: Parts) -> Grid:
    series = {place: Series(*_array(parts, f"grid/{i}.npy")) for i, place in enumerate(stored["traces"])}
    own = {place: place for place in (*stored["custom"], *series)}
    means = FixedGrid(stored["built_in"]).custom
    # Should a release revise a mean or a region's zone, the router keeps the figures that it was fitted with.
    saved = means | own | {place: own[source] for place, source in stored.get("draws_on", {}).items()}
    years = {place: int(year) for place, year in stored.get("years", {}).items()}
    fixed = FixedGrid(stored["custom"], years=years, saved=saved)
    return TraceGrid(series, fixed) if series else fixed


def _refusal(thing: object, known: str) -> GarError:
    return GarError(
        f"A router with a {type(thing).__name__} cannot be saved, since a router's file holds no code. "
        f"In that place, GAR can save: {known}."
    )


def _plain(value: Any) -> Any:
    return (
        _fields(value)
        if isinstance(value, Safeguards | Certificate | Plan | Tuning)
        else np.generic.item(value)
    )


def _fields(record: Any, but: tuple[str, ...] = ()) -> dict[str, Any]:
    return {field.name: getattr(record, field.name) for field in fields(record) if field.name not in but}


def _record(cls: type[T], stored: dict[str, Any]) -> T:
    """A dataclass from its stored fields, once their types are checked. One that is newer has its default."""
    hints, strict = get_type_hints(cls), ConfigDict(strict=True, allow_inf_nan=False)
    return cls(
        **{n: TypeAdapter(hints[n], config=strict).validate_json(json.dumps(v)) for n, v in stored.items()}
    )


def _npy(array: np.ndarray) -> bytes:
    buffer = BytesIO()
    np.save(buffer, array, allow_pickle=False)
    return buffer.getvalue()


def _array(parts: Parts, name: str) -> np.ndarray:
    array = np.lib.format.read_array(BytesIO(parts[name]), allow_pickle=False)
    if array.dtype.kind not in "fi" or not np.isfinite(array).all():
        raise ValueError(f"{name} holds something other than finite numbers")
    return array
