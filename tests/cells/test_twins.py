"""Texts that look the same are one category, and those that nearly do get a warning or a refusal."""

import pandas as pd
import pytest

import nextbatch

LOOK_ALIKES = [("Z\u00fcrich", "Zu\u0308rich"), ("New York", "New\u00a0York")]


@pytest.fixture(params=["csv", "frame"])
def towns(request, write):
    def towns(*names):
        frame = pd.DataFrame({"town": names, "n": range(len(names))})
        return frame if request.param == "frame" else write(frame.to_csv(index=False))

    return towns


@pytest.mark.parametrize("options", [{}, {"text": "town"}])
@pytest.mark.parametrize(("usual", "other"), LOOK_ALIKES)
def test_texts_that_look_the_same_are_one_category(usual, other, options, towns):
    data = nextbatch.load(towns(usual, other, "Bern", usual), **options)
    assert data.categories == {"town": ["Bern", usual]}
    assert data[:][0][:, 0].tolist() == [1, 1, 0, 1]


@pytest.mark.parametrize(("one", "other"), [*LOOK_ALIKES, *(pair[::-1] for pair in LOOK_ALIKES)])
def test_either_spelling_is_served_as_the_other_was_trained(one, other, towns):
    train = nextbatch.load(towns(one, "Bern", one))
    assert nextbatch.load(towns(other, "Bern"), like=train)[:][0][:, 0].tolist() == [1, 0]


@pytest.mark.parametrize("other", ["OSLO", "Oslo.", "\uff2fslo"])
def test_keywords_that_nearly_agree_get_a_warning_unless_text_names_their_column(other, towns):
    source = towns("Oslo", other, "Bern", "Oslo")
    with pytest.warns(nextbatch.NextbatchWarning, match="'town' has both"):
        nextbatch.load(source)
    assert len(nextbatch.load(source, text="town").categories["town"]) == 3


@pytest.mark.parametrize("other", ["OSLO", "Oslo."])
def test_labels_that_nearly_agree_are_refused_until_an_option_says_that_they_differ(other, towns):
    source = towns("Oslo", other, "Bern", "Oslo")
    with pytest.raises(nextbatch.DataError, match="would become two classes"):
        nextbatch.load(source, label="town")
    for options in {"classes": "sorted"}, {"text": "town"}:
        assert nextbatch.load(source, label="town", **options).classes == sorted(["Oslo", other, "Bern"])


def test_labels_of_one_letter_may_differ_only_in_case():
    assert nextbatch.load([[0], [1]], ["a", "A"]).classes == ["A", "a"]
