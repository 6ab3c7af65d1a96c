import pytest

from tests.kit import write
from twinbench.core.errors import TwinbenchError
from twinbench.results import choosing

HEAD = "side,round,benchmark,value,unit\n"
CLEAN = HEAD + "旧,1,build,1234.5,s\n新,1,build,0.25,s\n"


def load(*texts):
    return choosing.from_samples([write(f"{n}.csv", t) for n, t in zip("st", texts, strict=False)])


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t").encode("utf-16"),
        "sep=;\nMy results;;;;\n\n"
        + CLEAN.replace(",", ";").replace("1234.5", "1.234,5").replace("0.2", "0,2"),
        CLEAN.replace("\n", "\n,,,,\n\n"),
        CLEAN.replace(HEAD, HEAD.upper()).replace("build,0.25,s", "BUILD,0.25,S"),
        CLEAN.replace("1234.5", '"1,234.5"').replace(",1,", ", 1.0 ,"),
        "unit,value,note,benchmark,round,side\ns,1.2345E3,x,build,1,旧\ns,.25,,build,1,新\n",
        CLEAN.replace("build,0.25", "ｂｕｉｌｄ.,０．２５"),
    ],
    ids=range(11),
)
def test_a_spreadsheets_file_reads_like_a_clean_one(saved):
    results = load(saved)
    assert results.metrics == [("build", "s", False, False)]
    assert [(s.name, s.medians("build")) for s in results.sides] == [
        ("旧", [1234.5]),
        ("新", [0.25]),
    ]


def test_values_are_converted_to_the_rows_first_unit():
    [side] = load(HEAD + "a,1,b,1.231,s\na,2,b,250,ms\na,3,b,1m30s,s\na,4,b,5 ms,s\n").sides
    assert side.medians("b") == [1.231, 0.25, 90, 0.005]


def test_each_measure_of_a_benchmark_is_a_row_and_a_count_may_be_zero():
    results = load(HEAD + "a,1,b,0,ns/op\na,1,b,0,B/op\na,1,b,7,p99-ns/op\n")
    found = {metric.name: results.sides[0].medians(metric.name) for metric in results.metrics}
    assert found == {"b ns/op": [], "b B/op": [0], "b p99-ns/op": [7]}


def test_the_better_column_sets_the_direction():
    rows = "a,1,b,1,x,\na,2,b,1,x,Higher\na,1,c,1,ops/s,lower\na,1,d,1,x,\n"
    metrics = load(HEAD.replace("\n", ",better\n") + rows).metrics
    assert [metric[2:] for metric in metrics] == [(True, False), (False, False), (False, True)]


def test_two_files_are_two_sides_or_more_rounds():
    bare = "round,benchmark,value,unit\n1,b,5,s\n"
    assert [side.name for side in load(bare, bare).sides] == ["s", "t"]
    assert [side.medians("build") for side in load(CLEAN, CLEAN).sides] == [
        [1234.5] * 2,
        [0.25] * 2,
    ]


@pytest.mark.parametrize("delimiter", ",;\t|")
def test_the_same_doubt_is_refused_with_every_delimiter(delimiter):
    with pytest.raises(TwinbenchError, match="could be a decimal or a thousand times"):
        load((HEAD + "a,1,b,981,ops/s\nb,1,b,1.231,ops/s\n").replace(",", delimiter))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (HEAD.replace(",", ";") + "a;1;b;1.234;s\n", "s.csv:2: '1.234' could be a decimal or"),
        (HEAD + 'a,1,b,"1,234",s\n', "s.csv:2: '1,234' could be"),
        (HEAD + 'a,1,b,1.5,s\na,2,b,"1,5",s\n', "s.csv:3: '1,5' and '1.5' use different"),
        (HEAD + "a,1,b,1,5,s\n", "more cells than the header"),
        (HEAD + "a,1,b,1,s\na,2,b,1,MB\n", "in 'MB' here and in 's' above"),
        (HEAD + "a,1,b,1 MB,s\n", "'1 MB' cannot be converted to s"),
        ("better," + HEAD + "higher,a,1,b,1,x\nlower,a,2,b,1,x\n", "s.csv:3: `better` for b"),
        ("better," + HEAD + "up,a,1,b,1,x\n", "'up' is not known"),
        (HEAD + "a,1,b,1,MB/s\na,2,b,1,Mb/s\n", "in 'Mb/s' here"),
        (HEAD + "a,1,b,nan,s\n", "not a positive number"),
        (HEAD + "a,1,b,-1,s\n", "not a positive number"),
        (HEAD + "a,1,b,,s\n", "the 'value' cell is empty"),
        (HEAD, "no samples"),
        (HEAD + "".join(f"{n},1,b,1,s\n" for n in range(33)), "s.csv:34: there are over 32 sides"),
        ("a,b\n1,2\n", "no header row"),
    ],
)
def test_an_ambiguous_file_is_refused_with_the_cause(text, expected):
    with pytest.raises(TwinbenchError) as caught:
        load(text)
    assert expected in caught.value.message
