from hypothesis import given, settings
from hypothesis import strategies as st

from logitkit.report.plots.text import shortened, width, wrapped

WORDS = st.sampled_from(["rent", "0.627", "20-29", "blood_pressure", "a/b", "年齢", "Chinstrap" * 4])


@settings(max_examples=50)
@given(st.lists(WORDS, min_size=1, max_size=30), st.floats(0.8, 3))
def test_wrapping_loses_nothing_and_breaks_no_number(words, inches):
    lines = wrapped(" ".join(words), inches, ending="AUC 0.5").splitlines()
    assert "".join(lines).replace(" ", "") == "".join(words) + "AUC0.5"
    assert max(map(width, lines)) <= inches
    assert lines[-1].endswith("AUC 0.5")
    for number in "0.627", "20-29":
        assert sum(line.count(number) for line in lines) == words.count(number)


def test_a_shortened_name_keeps_whole_words_from_both_ends():
    assert shortened("Are you satisfied with the way your life has gone", 30) == "Are you … life has gone"
    assert shortened("Are you satisfied", 30) == "Are you satisfied"
