import pytest
from hypothesis import given
from hypothesis import strategies as st

from avconflict.harness.reading import is_exact, parse


@pytest.mark.parametrize(
    ("answer", "reading", "exact"),
    [
        ("Yes", "Yes", True),
        (" No\n", "No", True),
        ("yes", "Yes", False),
        ("Yes.", "Yes", False),
        ("NO, it is not.", "No", False),
        ("**Yes**", "Yes", False),
        ("_no_", "No", False),
        ('"No"', "No", False),
        ("<answer>Yes</answer>", "Yes", False),
        ("No</s>", "No", False),
        ("<yes>", "Yes", False),
        ("- Yes - it is", "Yes", False),
        ("A piano", None, False),
        ("Snow", None, False),
        ("I know: yes", None, False),
        ("Not sure", None, False),
        ("Nobody", None, False),
        ("No-one can tell", None, False),
        ("Yes/No", None, False),
        ("Yesterday", None, False),
        ("!!!!", None, False),
        ("", None, False),
    ],
)
def test_known_answers(answer, reading, exact):
    assert (parse(answer), is_exact(answer)) == (reading, exact)


@given(st.sampled_from(["yes", "no"]), st.text())
def test_only_the_first_word_counts(word, rest):
    assert parse(f"{word}, {rest}") == word.capitalize()
    assert parse(f"Well {word} {rest}") is None
