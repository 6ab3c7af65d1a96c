"""The remedy for a shared library that the image lacks."""

import pytest

from twinbench.guest.remedies import remedy_for_missing_in


@pytest.mark.parametrize(
    ("errors", "advice"),
    [
        ("ImportError: libstdc++.so.6: cannot open shared object file", "Add libstdc++6 "),
        ("Error loading shared library libz.so.1: No such file", "libz.so.1 is missing"),
    ],
)
def test_a_missing_library_is_named_with_the_way_to_add_it(errors, advice):
    assert advice in remedy_for_missing_in(errors)
