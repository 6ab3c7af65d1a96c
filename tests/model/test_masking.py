"""Which text is a secret, and how it is masked. Every secret here is made up."""

import json
import shlex
import stat
import sys
import urllib.parse

import pytest

from twinbench.model import masking, suite_file

TOKEN = "ghp_" + "MADEUP" * 6


@pytest.fixture(autouse=True)
def session():
    with masking.session():
        yield


def shown(text):
    return masking.MASK.sub("#", text)


@pytest.mark.parametrize(
    "variable",
    [
        *(f"{name}=MADEUP" for name in ("DB_PASS", "MYSQL_PWD", "REDISCLI_AUTH", "PGPASSWORD")),
        *(f"{name}=MADEUP" for name in ("SSHPASS", "apiKey", "GH_TOKEN", "SECRET_KEY_BASE")),
        "DB_PASS=123456",
        "URL=postgres://me:MADEUP@db/a",
        "URL=redis://:MADEUP@db",
        "URL=jdbc:mysql://db/x?user=u&password=MADEUP",
        "ADO=Server=db;Pwd=MADEUP;",
        "LIBPQ=host=db password=MADEUP",
        "DSN=u:MADEUP@tcp(db)/x",
        'CONFIG={"api_key": "MADEUP"}',
        f"X={TOKEN}",
        "X=-----BEGIN RSA PRIVATE KEY-----\nMADEUP\n-----END RSA PRIVATE KEY-----",
    ],
)
def test_a_secret_is_known_by_its_name_or_its_form(variable):
    assert shown(masking.masked_variable(*variable.split("=", 1))) == "#"


@pytest.mark.parametrize(
    "variable",
    [
        *("NUM_KEYS=1000", "KEY_SIZE=16", "MAX_TOKENS=4096", "KEYS=1e6", "KEY_SPACE=100000"),
        *("TOKEN_CACHE=64MB", "PASS=2", "USE_AUTH=true", "KEY_TYPE=rsa", "TOKEN_FILE=/run/t"),
        *("TOKENIZERS_PARALLELISM=false", "KEYMAP=us", "BYPASS=cache", "SORT_KEY=name"),
        *("AUTHOR=ann", "PWD=/work", "NO_KEY=", "URL=http://a/b@c", "GOFLAGS=-tags=netgo"),
    ],
)
def test_counts_sizes_and_settings_are_no_secrets(variable):
    assert not masking.is_secret(*variable.split("=", 1))


@pytest.mark.parametrize(
    "command",
    [
        "PGPASSWORD=# psql -c 'select 1' | wc -l",
        "export API_TOKEN='#'; run",
        'run --password "#" --threads 4',
        "run --api-key=#|wc",
        "psql postgres://me:#@db/a",
        "curl 'http://h/?a=1&access_token=#&b=2'",
        "curl -H 'Authorization: Bearer #' http://h",
        'curl -H "X-Api-Key: #" http://h',
        "curl -s -u me:# http://h",
        'curl -d "{\\"password\\": \\"#\\"}" http://h',
        "mysql -u me -p# db",
        "redis-benchmark -n 10 -a #",
        "java -Ddb.password=# Main",
    ],
)
def test_only_the_secret_part_of_a_command_is_masked(command):
    typed = command.replace("#", "MADEUP-value")
    masked = masking.masked_command(typed)
    assert shown(masked) == command
    assert masking.masked_command(masked) == masked
    assert shlex.split(masking.revealed(shlex.quote(masked))) == [typed]


@pytest.mark.parametrize(
    "command",
    [
        'run --password "$DB_PASS" --token=$T TOKEN=$(cat f) postgres://me:${PW}@db',
        "sort --key=2,2n f; mkdir -p a; ffmpeg -pass 1 --num-keys 100000",
        "server --key ./tls/server.key --key-size 2048 --auth-method trust",
        "git clone ssh://git@host/a; scp a me@host:/tmp; mysql -P3306 -p db",
    ],
)
def test_an_ordinary_command_stays_as_it_is(command):
    assert masking.masked_command(command) == command


def test_no_built_in_benchmark_is_taken_for_a_secret():
    assert masking.masks_in(suite_file.built_in_benchmarks()) == []


def test_a_value_that_the_users_shell_put_into_a_command_is_masked(monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", "MADEUP-by-the-shell")
    assert shown(masking.masked_command("tool MADEUP-by-the-shell 5")) == "tool # 5"


def test_a_secret_with_quotes_survives_any_depth_of_quoting():
    typed = 'run --password "MADEUP\'s value"'
    twice = shlex.quote(shlex.quote(masking.masked_command(typed)))
    assert "MADEUP" not in twice
    assert shlex.split(*shlex.split(masking.revealed(twice))) == [typed]


def test_output_loses_each_part_and_each_spelling_of_a_secret():
    password = 'MADEUP "é\\ x'
    masking.masked_variable("PASSWORD", password)
    masking.masked_variable("URL", "postgres://me:MADEUP%40url@db/a")
    masking.masked_variable("SSH_KEY", "MADEUP first line\nMADEUP second line")
    spellings = [json.dumps(password)[1:-1], urllib.parse.quote(password), repr(password)[1:-1]]
    for text in [*spellings, "MADEUP%40url", "MADEUP@url", "MADEUP second line"]:
        assert shown(masking.hidden(f"refused {text}.")) == "refused #."


def test_a_short_secret_is_hidden_only_as_a_word_and_never_inside_a_mask():
    mask = masking.masked_variable("PASSWORD", "secret")
    assert masking.hidden(f"secret secrets {mask}") == f"{mask} secrets {mask}"


def test_a_mask_depends_on_a_private_key_so_that_it_confirms_no_guess(home, monkeypatch):
    mask = masking.masked_variable("API_KEY", "MADEUP")
    assert mask == masking.masked_variable("API_KEY", "MADEUP")
    assert mask != masking.masked_variable("API_KEY", "MADEUP2")
    if sys.platform != "win32":
        assert stat.S_IMODE((home / "mask.key").stat().st_mode) == 0o600
    monkeypatch.setenv("TWINBENCH_HOME", "another-home")
    assert mask != masking.masked_variable("API_KEY", "MADEUP")
