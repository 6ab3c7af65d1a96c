import pytest

from twinbench.core.errors import TwinbenchError
from twinbench.model import masking


def test_only_secrets_are_masked():
    secret = ["API_KEY", "apikey", "GH_TOKEN", "tokenFile", "PGPASSWORD", "SECRET_KEY_BASE"]
    plain = {"TOKENIZERS_PARALLELISM": "1", "KEYMAP": "us", "NO_KEY": "", "URL": "http://a/b@c"}
    env = dict.fromkeys(secret, "x") | plain | {"DB": "postgres://me:x@db/a"}
    masked = masking.masked(env)
    assert {name: value for name, value in masked.items() if value == env[name]} == plain
    assert masking.masked(masked) == masked


def test_a_mask_never_changes_since_stored_runs_hold_it():
    assert masking.masked({"API_KEY": "hunter2"}) == {"API_KEY": "<secret a9ceb6>"}


def test_each_line_of_a_secret_is_hidden_but_a_short_one_only_as_a_word():
    env = {"KEY": "first line\nsecond line", "TOKEN": "12"}
    key, token = masking.masked(env).values()
    assert masking.hidden_in("xsecond line 12 3124", [env]) == f"x{key} {token} 3124"


def test_a_side_cannot_boot_with_a_mask():
    masking.refuse_masks("a", {"KEY": "x"})
    with pytest.raises(TwinbenchError, match="side 'a' needs KEY,"):
        masking.refuse_masks("a", masking.masked({"KEY": "x", "V": "1"}))
