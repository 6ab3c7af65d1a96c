"""Plain text fits 80 columns, and no name is broken."""

from twinbench.report import layout

LONG = "ValidateVersionTildeFail/with_a_prerelease_and_build_metadata-2"


def lines_of(table, encoding="utf-8"):
    page = layout.Page(encoding)
    page.table(table)
    return page.lines


def test_a_long_name_gets_a_line_of_its_own():
    cells = ["787 µs/op", "1.27 ms/op", "1.61x slower (1.56 to 1.66)"]
    heading, _, name, rest, short = lines_of(
        [["benchmark", "a", "b", "change"], [LONG, *cells], ["Parse", *cells]]
    )
    assert name == LONG
    assert rest.index("787") == short.index("787") == heading.index(" a ") + 1
    assert rest.endswith(cells[2])
    assert len(rest) <= 80


def test_long_headings_wrap_before_any_cell_does():
    command = "grep --count --ignore-case --fixed-strings needle haystack.txt"
    row = ["command", "787 µs", "1.27 ms", "1.61x slower (1.56 to 1.66)"]
    lines = lines_of([["benchmark", command, f"{command} -a", "change"], row])
    assert " ".join(lines[-1].split()) == " ".join(row)
    assert max(map(len, lines)) <= 80


def test_a_paragraph_keeps_a_long_word_whole_but_may_break_chinese_text():
    assert list(layout.wrap(f"see {LONG} now", 20)) == ["see", LONG, "now"]
    assert list(layout.wrap("很长的名字", 6)) == ["很长的", "名字"]


def test_microseconds_are_readable_in_a_code_page_that_lacks_the_sign():
    assert lines_of([["time"], ["787 µs"]], "cp936")[-1] == "787 us"
    assert lines_of([["time"], ["787 µs"]], "cp1252")[-1] == "787 µs"
