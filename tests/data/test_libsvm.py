"""A LIBSVM file is no table, and its refusal says what reads it."""

import pytest

import logitkit as lk

LONG_ROW = "+1 " + " ".join(f"{index}:-1.5e-3" for index in range(1, 200))


@pytest.mark.parametrize(
    "text",
    ["1 3:1 7:0.5\n-1 2:1\n", "# made by hand\n0\n2,5 qid:1 4:2 # a row\r\n", LONG_ROW, "+1 " + LONG_ROW[3:] * 2],
)
def test_the_advice_names_its_reader(text, tmp_path):
    (tmp_path / "rows.txt").write_bytes(text.encode())
    with pytest.raises(lk.InputError, match="load_svmlight_file"):
        lk.fit("y ~ .", tmp_path / "rows.txt")


def test_times_of_day_are_not_taken_for_it(tmp_path):
    (tmp_path / "rows.txt").write_text("y\tat\n1\t9:30\n0\t9:45\n1\t9:45\n")
    assert lk.fit("y ~ 1", tmp_path / "rows.txt").n_used == 3
