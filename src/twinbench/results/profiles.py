"""The profiles in a run's folder: a compressed JSON file for each side."""

import gzip
import io
from pathlib import Path

import msgspec

from twinbench.core import compression, files, limits
from twinbench.core.errors import TwinbenchError, naming_archive
from twinbench.model import jsonfile
from twinbench.model.profile import Profile
from twinbench.results.run import Run

# The reason that a profile gives for each benchmark from the start of profiling until its end.
INTERRUPTED = "profiling was interrupted"


def path_of(run: Run, side: str) -> Path:
    number = 1 + [one.name for one in run.plan.sides].index(side)
    return run.folder / f"profile-{number}.json.gz"


def is_profile(name: str) -> bool:
    return Path(name).name.startswith("profile-")


def save(run: Run, side: str, profile: Profile) -> None:
    """Until the file is small enough for `load`, the largest stacks move to `profile.missing`."""
    while True:
        text = msgspec.json.encode(profile, order="sorted")
        data = gzip.compress(text, mtime=0)
        fits = len(text) <= limits.PROFILE_BYTES and len(data) <= limits.JSON_BYTES
        if fits or not profile.stacks:
            break
        largest = max(profile.stacks, key=lambda name: sum(map(len, profile.stacks[name])))
        del profile.stacks[largest]
        profile.missing[largest] = "its stacks are too large to store"
    files.write_atomically(path_of(run, side), data)


def load(run: Run, side: str) -> Profile:
    """A file that is absent or damaged gives an empty one, since no verdict rests on it."""
    if not (path := path_of(run, side)).is_file():
        return Profile()
    try:
        data = files.read_capped(path, limits.JSON_BYTES)
        with naming_archive(path.name):
            chunks = compression.gzip_members(io.BytesIO(data), len(data))
            text = b"".join(compression.capped(chunks, limits.PROFILE_BYTES))
        return jsonfile.decode(text, Profile, path.name)
    except TwinbenchError as error:
        return Profile(missing={item.name: error.message for item in run.suite.benchmarks})


def is_interrupted(run: Run) -> bool:
    """Whether the run was stopped while it took profiles that are still wanted."""
    reasons = (why for side in run.plan.sides for why in load(run, side.name).missing.values())
    return run.plan.choice.profile != "no" and INTERRUPTED in reasons
