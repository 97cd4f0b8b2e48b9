"""Tables fit the terminal, and lose nothing."""

from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from dispatcher.commands.common.tables import table

cell = st.text("ab ,", min_size=1, max_size=150).filter(str.strip)


@given(st.lists(st.tuples(cell, cell, cell, cell, cell), max_size=3))
def test_no_line_is_wider_than_80_columns_and_no_letter_is_lost(rows):
    drawn = table("VWXYZ", rows)
    assert max(map(len, drawn.splitlines())) <= 80
    given_letters = Counter("".join(map("".join, rows)))
    assert all(drawn.count(letter) == given_letters[letter] for letter in "ab,")


def test_a_name_stays_whole_while_a_sentence_can_be_broken():
    name = "job/" + "n" * 50
    first, *others = table(["NAME", "WHY"], [(name, "word " * 20)]).splitlines()[1:]
    assert first.startswith(name) and all(line.split()[0] == "word" for line in others)


def test_escape_codes_and_markup_stay_text():
    assert table(["A"], [["\x1b[2J[red]x"]]) == "A\n?[2J[red]x"


def test_a_name_that_must_be_broken_is_broken_at_a_hyphen():
    first, second = table(["NAME"], [["a" * 70 + "-" + "b" * 20]]).splitlines()[1:]
    assert (first, second) == ("a" * 70 + "-", "b" * 20)
