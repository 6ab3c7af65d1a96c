"""The signatures of the commands and Python functions agree with the flags' declarations."""

import inspect

import msgspec
import pytest

import twinbench
from tests.kit import cli as commands
from tests.tasks.test_commands import INVOKE
from twinbench.api.options import Keywords
from twinbench.model.options import FLAGS, OWN_FLAGS, BenchOptions, Limits, flags_for
from twinbench.tasks import ns

FUNCTIONS = {"build-env": "build"} | {n: n for n in ("bench", "compare", "explain", "bisect")}
EVERY_FLAG = [flag for table in (FLAGS, *OWN_FLAGS.values()) for flag in table.values()]


def parameters(command):
    return dict(list(inspect.signature(ns[command].body).parameters.items())[1:])


@pytest.mark.parametrize("command", ns.tasks)
def test_a_commands_flags_have_the_declared_types_and_defaults(command):
    for name, parameter in parameters(command).items():
        flag = flags_for(command)[name]
        expected = {
            "switch": (bool, False),
            "value": (str if flag.default else str | None, flag.default),
            "list": (list[str] | None, flag.default),
        }
        assert (parameter.annotation, parameter.default) == expected[flag.type.form], name


@pytest.mark.parametrize("command", FUNCTIONS)
def test_a_functions_keywords_are_its_commands_flags_with_the_declared_defaults(command):
    keywords = dict(inspect.signature(getattr(twinbench, FUNCTIONS[command])).parameters)
    for name in parameters(command):
        flag = flags_for(command)[name]
        parameter = keywords.pop(flag.keyword or name)
        is_switch = flag.type.form == "switch"
        assert (parameter.annotation in (bool, bool | None)) == is_switch, name
        assert parameter.default == (False if parameter.annotation is bool else flag.default), name
    assert list(keywords) == ["reporter"]


def test_every_declaration_and_help_text_is_used():
    for name in FLAGS:
        assert any(name in parameters(c) and name not in OWN_FLAGS.get(c, {}) for c in ns.tasks)
    for command, own in OWN_FLAGS.items():
        assert own.keys() <= parameters(command).keys()
    for name, flag in FLAGS.items():
        for command in flag.help_in:
            assert name in parameters(command) and flags_for(command)[name] is flag


def test_bench_has_every_shared_flag_that_a_printed_command_may_hold():
    assert {name for name, flag in FLAGS.items() if flag.option} <= parameters("bench").keys()


def test_every_field_has_a_flag():
    assert {flag.option for flag in EVERY_FLAG} - {""} == set(BenchOptions.__struct_fields__)
    assert {flag.limit for flag in EVERY_FLAG} - {""} == set(Limits.__struct_fields__)


@pytest.mark.parametrize("command", ["bench", "explain", "bisect"])
def test_flags_that_are_not_given_leave_the_fields_at_their_defaults(command):
    keywords = inspect.signature(getattr(twinbench, command)).parameters
    given = Keywords(command, {name: keyword.default for name, keyword in keywords.items()})
    assert msgspec.json.encode(given.options()) == b"{}"
    assert given.limits() == Limits()


def test_options_are_printed_as_the_flags_that_gave_them():
    given = {"env": "e", "only": ["a", "b"], "vm": "current", "command": ["x", "y"], "warmup": 0}
    options = Keywords("bench", given | {"profile": False, "same_output": True}).options()
    assert " ".join(options.as_arguments()) == (
        "--env e --only a,b --vm current --command x --command y --warmup 0 --no-profile "
        "--same-output"
    )


@pytest.mark.parametrize("arguments", ["bench --help", "-h bench", "--help=bench"])
def test_invoke_shows_the_declared_help(arguments):
    assert FLAGS["verbose"].help in commands.run(*arguments.split(), command=INVOKE).words
