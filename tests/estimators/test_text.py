import pickle

import numpy as np
import pytest
from builders import make_log

from gar import GarError, Queries, Query
from gar.estimators.text import TextFeatures

ODD = ["", " \n", "NA", "17 × 23 = ?", "这是什么？", "🙂" * 50, "\ud800\x00", "word " * 200_000]


@pytest.fixture(scope="module")
def features():
    return TextFeatures().fit(make_log(200).queries)


def test_any_text_gives_finite_features_that_do_not_depend_on_its_batch(features):
    batch = features.transform(ODD).features
    assert np.isfinite(batch).all()
    assert batch == pytest.approx(np.vstack([features.transform(text).features for text in ODD]), abs=1e-5)


def test_fitting_and_transforming_agree(features):
    queries = make_log(200).queries
    assert TextFeatures().fit_transform(queries).features == pytest.approx(
        features.transform(queries).features
    )


@pytest.mark.parametrize(("tag", "column"), [(None, 1), ("unseen", 1), ("chat", 0), ("CHAT", 0)])
def test_a_known_tag_is_believed_and_any_other_is_inferred(features, tag, column):
    assert (
        features.transform(Query(prompt="Work out the cat, case 0000000001.", dataset=tag)).features[
            0, column
        ]
        > 0.9
    )


def test_line_endings_and_outer_space_change_nothing(features):
    first, second = features.transform(["the cat\nthe river", " the cat\r\nthe river\r\n"]).features
    assert first == pytest.approx(second)


def test_no_word_is_kept(features):
    assert b"enzyme" not in pickle.dumps(features)


@pytest.mark.parametrize("prompts", [["one"], ["same"] * 30, [""] * 30, [chr(0x4E00 + i) for i in range(30)]])
def test_a_poor_corpus_still_fits(prompts):
    assert np.isfinite(TextFeatures().fit(prompts).transform("new").features).all()


def test_a_missing_fit_or_prompt_is_refused(features):
    with pytest.raises(GarError, match="not fitted"):
        TextFeatures().transform("x")
    with pytest.raises(GarError, match="prompt"):
        features.transform(Query(dataset="chat"))


def test_the_spelling_of_accents_and_spaces_makes_no_difference():
    features = TextFeatures().fit([f"Un café pour {n} amis ?" for n in range(40)])
    plain, other = features.transform(["Un café pour 3 amis ?", "Un cafe\u0301 pour 3\u00a0amis ?"]).features
    assert plain.tolist() == other.tolist()


@pytest.mark.parametrize("rows", [slice(None), slice(0, 30), slice(30, None)], ids=str)
def test_parsing_first_changes_no_feature_whichever_lines_a_part_shares(rows):
    heads = ["You are a careful assistant who does sums."] * 30 + [
        "Translate all that follows into French."
    ] * 30
    queries = Queries.of([f"{head}\nWhat of {n} and w{n % 7}?" for n, head in enumerate(heads)])
    plain, parsed = (
        TextFeatures().fit(one[rows]).transform(one) for one in (queries, TextFeatures().parse(queries))
    )
    assert np.array_equal(plain.features, parsed.features)
