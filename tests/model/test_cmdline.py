import pytest

from tests.kit import write
from twinbench.core.errors import TwinbenchError
from twinbench.model import sides


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (" quiet\ta=b,c  d= \n", ["quiet", "a=b,c", "d="]),
        ('a="0  5000" b', ['a="0  5000"', "b"]),
        ('"a=0 5000" a="1" "b" c=""', ['a="0 5000"', "a=1", "b", "c="]),
        (r'initrd=\initrd.img a="b\" c', [r"initrd=\initrd.img", "a=b\\", "c"]),
        ("a='b c'", ["a='b", "c'"]),
        ('a=b"c d"e f="g h', ['a=b"c d"e', 'f="g h']),
    ],
)
def test_a_line_is_split_as_the_kernel_splits_it(line, expected):
    assert sides.split_kernel_args(line) == expected


def test_a_value_loses_its_quotes():
    assert [sides.argument_value(word) for word in ('a="b=c d"', "a=1", "a")] == ["b=c d", "1", ""]


@pytest.mark.parametrize("typed", ['a="b c', 'a="b c"d', '"a b"', r"a=\"b c\"", 'a="值 1"'])
def test_stray_quotes_in_a_side_are_refused(typed):
    path = write("x.yaml", f"sides: {{a: {{kernel_args: '{typed}'}}}}")
    with pytest.raises(TwinbenchError, match="is not a kernel argument"):
        sides.load(str(path), [])
