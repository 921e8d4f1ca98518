import json
import subprocess
import sys
from dataclasses import fields, replace
from io import BytesIO
from zipfile import ZIP_BZIP2, ZIP_DEFLATED, ZipFile

import numpy as np
import pandas as pd
import pytest
from builders import make_log, make_pool
from cli_support import FIXTURES, hand_built, pool, table

import gar
from gar import GARRouter
from gar.data.models import ModelMetadata, Region
from gar.estimators import Predictor
from gar.grid import FixedGrid, LiveGrid, Series, TraceGrid
from gar.policies import Policy, built_in
from gar.policies.certificate import Certificate
from gar.router import archive
from gar.router.fitting import Trial, prepared

SCORES = {"small": (0.95, 0.1), "large": (0.97, 0.8)}
TRACE = TraceGrid(
    {zone: Series([0, 3600], [3600, 7200], values) for zone, values in [("DE", [30, 500]), ("PL", [7, 8])]},
    FixedGrid({"FR": 90, "rack-7": 1}),
)


@pytest.fixture(scope="module")
def fitted():
    """Gives a router for any options, and its queries. The slow part is done once."""
    log, choices = prepared(gar.read_log(table(SCORES)), pool(SCORES, ("DE", "FR")), TRACE, gar.GarSettings())
    trial = Trial.of(log, choices, Predictor())

    def fit(**options):
        return trial.router(gar.GarSettings(**options)), log.queries

    return fit


@pytest.fixture(scope="module")
def content(fitted):
    return fitted(policy="budget")[0].to_bytes()


def forged(content, change, checksums=True):
    """The file after `change(manifest, parts)`."""
    parts = archive.unpack(content)
    manifest = json.loads(parts["manifest.json"])
    change(manifest, parts)
    parts["manifest.json"] = json.dumps(manifest).encode()
    return archive.pack(parts | ({archive.CHECKSUMS: archive.checksums(parts)} if checksums else {}))


def npy(array):
    np.save(buffer := BytesIO(), array)
    return buffer.getvalue()


@pytest.mark.parametrize(
    "options",
    [
        *({"policy": kind.name} for kind in built_in()),
        {"accuracy": 1.0},
        {"policy": "budget", "window": None},
        {"policy": "budget", "region_caps": {"FR": 0.3}, "pue": 1.2},
        {"regions": ["DE"], "disclosures": {"company": "Å"}},
    ],
    ids=str,
)
def test_a_loaded_router_goes_on_exactly_where_the_saved_one_stopped(fitted, options):
    router, queries = fitted(**options)
    router.route_many(queries[:77])
    loaded = GARRouter.from_bytes(content := router.to_bytes())
    assert loaded.to_bytes() == content == router.to_bytes()
    for name in ("pool", "settings", "policy", "certificate", "notes"):
        assert getattr(loaded, name) == getattr(router, name)
    assert loaded.dispatcher.state() == router.dispatcher.state()
    pd.testing.assert_frame_equal(loaded.route_many(queries), router.route_many(queries), check_exact=True)


def manifest_of(router):
    return json.loads(archive.unpack(router.to_bytes())["manifest.json"])


def names_of(cls):
    return {field.name for field in fields(cls)}


@pytest.mark.parametrize("kind", built_in(), ids=lambda kind: kind.name)
def test_no_field_of_a_policy_is_left_out_of_the_format(fitted, kind):
    manifest = manifest_of(fitted(policy=kind)[0])
    beside = {"certificate", "notes"}
    assert beside <= manifest.keys() and manifest["policy"]["values"].keys() | beside == names_of(kind)


def test_no_field_of_a_pool_or_certificate_is_left_out_of_the_format(fitted):
    assert manifest_of(fitted()[0])["certificate"].keys() | {"void"} == names_of(Certificate)
    models = make_pool(regions=[Region("DE", latency_ms=5)])
    stored = manifest_of(gar.fit(make_log(20), models))["pool"]
    assert stored["models"][0].keys() == names_of(ModelMetadata)
    assert stored["regions"][0].keys() == names_of(Region)


def test_a_hand_built_router_is_saved_without_its_training_rows(tmp_path):
    router, queries = hand_built(custom_grid={"FR": 400})
    router.save(tmp_path / "r.gar")
    loaded = gar.load(tmp_path / "r.gar")
    assert loaded.route_many(queries).equals(router.route_many(queries))
    assert queries[0].features[0].tobytes() not in (tmp_path / "r.gar").read_bytes()


def test_the_file_holds_no_word_of_a_prompt_and_only_the_pools_zones(content):
    parts = archive.unpack(content)
    assert {name.rpartition(".")[2] for name in parts} == {"json", "npy", archive.CHECKSUMS}
    assert not any(
        word in part.lower() for part in parts.values() for word in (b"gauss", b"lemma", b"rack-7")
    )
    assert list(GARRouter.from_bytes(content).grid.series) == ["DE"]


def test_a_live_grid_is_saved_as_its_fallback(fitted):
    router = fitted()[0].replace(grid=LiveGrid(["DE"], TRACE))
    assert GARRouter.from_bytes(router.to_bytes()).grid.describe(("DE", "FR")) == TRACE.describe(("DE", "FR"))


def test_a_void_certificate_stays_void(fitted):
    assert GARRouter.from_bytes(fitted()[0].replace(tau=0.9).to_bytes()).certificate.void == "tau changed"


def test_revised_built_in_intensities_do_not_reach_a_saved_router(monkeypatch):
    content = hand_built()[0].to_bytes()
    monkeypatch.setitem(gar.data.MEAN_INTENSITY_2024, "FR", 999)
    assert GARRouter.from_bytes(content).grid.mean(("FR",)) == [33]


def test_subclasses_that_could_not_be_loaded_are_refused_by_name_and_the_old_file_stays(tmp_path):
    class Whim(Policy, listed=False): ...

    class Thrifty(gar.LinearCarbonEstimator): ...

    (path := tmp_path / "r.gar").write_text("old")
    with pytest.raises(gar.GarError, match="(?i)whim"):
        hand_built(policy=Whim())[0].save(path)
    router = hand_built()[0]
    router.predictor = replace(router.predictor, carbon=Thrifty())
    with pytest.raises(gar.GarError, match="Thrifty"):
        router.save(path)
    assert path.read_text() == "old"


def test_a_flipped_bit_or_a_cut_is_refused_or_changes_nothing():
    content, rng, refused = hand_built()[0].to_bytes(), np.random.default_rng(0), 0
    for place in rng.integers(len(content), size=150):
        flipped = bytearray(content)
        flipped[place] ^= 1 << rng.integers(8)
        for damaged in (bytes(flipped), content[:place]):
            try:
                loaded = GARRouter.from_bytes(damaged)
            except gar.GarError as error:
                assert "damaged" in str(error)
                refused += 1
            else:  # such as a date in the zip's index
                assert loaded.to_bytes() == content
    assert refused > 250


def test_an_edited_manifest_is_refused(content):
    with pytest.raises(gar.GarError, match="checksums"):
        GARRouter.from_bytes(
            forged(content, lambda m, _: m["policy"]["values"].update(price=9), checksums=False)
        )


@pytest.mark.parametrize(
    "change",
    [
        lambda m, _: m["policy"]["values"].update(price="high"),
        lambda m, _: m["pool"]["models"].pop(),
        lambda m, _: m["state"]["pacer"].update(recent=[0.0]),
        lambda m, _: m["state"]["pacer"].update(price=float("nan")),
        lambda m, _: m["estimators"].update(accuracy=None),
        lambda m, _: m.update(version="1"),
        lambda _, p: p.pop("length/bias.npy"),
        lambda _, p: p.update({"accuracy/bias.npy": npy(np.zeros(1))}),
        lambda _, p: p.update({"accuracy/bias.npy": npy(np.array([np.nan, 0]))}),
        lambda _, p: p.update({"accuracy/bias.npy": npy(np.array([{}, {}]))}),
    ],
)
def test_content_that_makes_no_sense_is_refused_even_with_good_checksums(content, change):
    with pytest.raises(gar.GarError, match="damaged"):
        GARRouter.from_bytes(forged(content, change))


def test_a_policy_that_is_not_defined_is_refused_by_name(content):
    with pytest.raises(gar.GarError, match=r"^The file: The policy 'os\.system' is not defined"):
        GARRouter.from_bytes(forged(content, lambda m, _: m["policy"].update(kind="os.system")))


def test_a_newer_version_says_so(content):
    with pytest.raises(gar.GarError, match="version 99, from a newer GAR"):
        GARRouter.from_bytes(forged(content, lambda m, p: (m.update(version=99), p.clear()), checksums=False))


@pytest.mark.parametrize(
    ("method", "size", "cause"),
    [(ZIP_DEFLATED, 1_000_001, "limit of 1 MB"), (ZIP_BZIP2, 9, "unknown method")],
)
def test_a_zip_that_unpacks_too_far_is_refused(monkeypatch, method, size, cause):
    monkeypatch.setattr(archive, "MAX_MB", 1)
    with ZipFile(buffer := BytesIO(), "w", method) as bomb:
        bomb.writestr("manifest.json", bytes(size))
    with pytest.raises(gar.GarError, match=cause):
        GARRouter.from_bytes(buffer.getvalue())


@pytest.mark.parametrize("name", ["v1-price", "v1-budget", "v1-paper", "v2-price"])
def test_routers_of_earlier_versions_still_give_their_picks(name):
    queries = gar.read_queries(FIXTURES / "queries.csv")
    expected = pd.read_csv(FIXTURES / f"router-{name}.csv", dtype={"query_id": str})
    picks = gar.load(FIXTURES / f"router-{name}.gar").route_many(queries)
    pd.testing.assert_frame_equal(picks[list(expected)], expected, check_dtype=False, rtol=1e-4, atol=0)


def test_the_hand_built_router_of_version_1_still_gives_its_picks():
    queries = [gar.Query(x, 100) for x in np.sin(np.arange(36)).reshape(12, 3) * 2]
    picks = gar.load(FIXTURES / "router-v1-features.gar").route_many(queries)
    expected = pd.read_csv(FIXTURES / "router-v1-features.csv")
    pd.testing.assert_frame_equal(picks[list(expected)], expected, check_dtype=False, rtol=1e-4, atol=0)


def test_settings_and_pools_of_version_1_still_open():
    settings = gar.GarSettings.load(FIXTURES / "settings-v1.json")
    assert (settings.policy, settings.budget_g, settings.region_caps) == ("budget", 0.0008, {"FR": 0.5})
    assert settings == gar.load(FIXTURES / "router-v1-budget.gar").settings
    models = gar.ModelPool.from_file(FIXTURES / "pool-v1.toml")
    assert (models.pue, models["large"].joules_per_token, models.regions[0].latency_ms) == (1.1, 0.4, 20)


def test_loading_and_routing_import_no_heavy_library():
    program = (
        "import sys, gar.cli\n"
        "try: gar.cli.main(['route', sys.argv[1], 'Hello'])\n"
        "finally: print({'sklearn', 'pandas', 'matplotlib', 'httpx', 'skops'} & set(sys.modules))"
    )
    words = [sys.executable, "-c", program, FIXTURES / "router-v1-price.gar"]
    assert subprocess.run(words, capture_output=True, text=True, check=True).stdout.endswith("set()\n")
