"""A run's files as a bundle holds them: with a mask for each secret of its sides."""

import contextlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from twinbench.core.reporter import Reporter
from twinbench.model import jsonfile, masking
from twinbench.results import profiles
from twinbench.results.run import Run

# The fields that can quote a guest. In any other, a secret such as `postgres` may be a name.
_FREE_TEXT = ("error", "notes", "invalid", "skipped")

Envs = Sequence[Mapping[str, str]]


def secret_names(runs: Sequence[Run]) -> list[str]:
    variables = (pair for env in _envs(runs) for pair in env.items())
    return sorted({name for name, value in variables if masking.is_secret(name, value)})


def masked(members: Mapping[str, Path], runs: Sequence[Run]) -> dict[str, bytes | Path]:
    envs, has_secrets = _envs(runs), bool(secret_names(runs))
    return {
        name: _masked_file(path, envs) if has_secrets else path for name, path in members.items()
    }


def without_profiles(members: Mapping[str, Path], reporter: Reporter) -> dict[str, Path]:
    """For a bundle that lacks the user's own files, whose functions a profile would name."""
    kept = {name: path for name, path in members.items() if not profiles.is_profile(path)}
    if len(kept) < len(members):
        reporter.note("The profiles stay out, since they may name functions in your own files.")
    return kept


def without_files(runs: Sequence[Run]) -> dict[str, bytes]:
    """A lock for each run that names its image and packages, and none of the user's files."""
    return {
        f"runs/{number}/lock.json": jsonfile.encode(msgspec.structs.replace(run.lock, files=()))
        for number, run in enumerate(runs, 1)
    }


def _envs(runs: Sequence[Run]) -> Envs:
    return [side.env for run in runs for side in run.plan.sides]


def _masked_file(path: Path, envs: Envs) -> bytes:
    data = path.read_bytes()
    if path.suffix == ".jsonl":
        return b"".join(_masked_line(line, envs) + b"\n" for line in data.splitlines())
    if path.suffix == ".json":
        return jsonfile.encode(_masked_value(json.loads(data), envs))
    if path.suffix == ".log":
        return masking.hidden_in(data.decode(errors="replace"), envs).encode()
    return data


def _masked_line(line: bytes, envs: Envs) -> bytes:
    with contextlib.suppress(ValueError):
        return msgspec.json.encode(_masked_value(json.loads(line), envs))
    return b"damaged"  # a line that a crash cut could end inside a secret


def _masked_value(value: object, envs: Envs, *, is_free_text: bool = False) -> object:
    if isinstance(value, dict):
        return {
            key: masking.masked(inner)
            if key == "env" and isinstance(inner, dict)
            else _masked_value(inner, envs, is_free_text=is_free_text or key in _FREE_TEXT)
            for key, inner in value.items()
        }
    if isinstance(value, list):
        return [_masked_value(inner, envs, is_free_text=is_free_text) for inner in value]
    return masking.hidden_in(value, envs) if is_free_text and isinstance(value, str) else value
