"""Throw-away git repositories. A test that uses one is marked `needs("git")`."""

import os
import subprocess
from pathlib import Path

from tests.kit import write

# With these in the environment, git reads none of the user's settings.
ISOLATED = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "XDG_CONFIG_HOME": os.devnull,
}
_AUTHOR = {
    f"GIT_{role}_{key}": value
    for role in ("AUTHOR", "COMMITTER")
    for key, value in (("NAME", "A"), ("EMAIL", "a@example.invalid"), ("DATE", "1700000000 +0000"))
}
_SETTINGS = ["-c", "protocol.file.allow=always", "-c", "maintenance.auto=false"]


def isolate(monkeypatch):
    """Keeps the user's settings from the git that twinbench runs, too."""
    for name, value in ISOLATED.items():
        monkeypatch.setenv(name, value)


class Repo:
    def __init__(self, path, *init_flags):
        """Makes a repository whose branch is `main`, unless the folder holds one."""
        self.path = Path(path).absolute()
        if not (self.path / ".git").exists():
            self.path.mkdir(parents=True, exist_ok=True)
            self.git("init", "-q", "--template=", "-b", "main", *init_flags)

    def git(self, *arguments, stdin=b""):
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("GIT_")}
        done = subprocess.run(
            ["git", *_SETTINGS, *arguments],
            cwd=self.path,
            env=inherited | ISOLATED | _AUTHOR,
            input=stdin,
            capture_output=True,
        )
        assert done.returncode == 0, done.stderr.decode(errors="replace")
        return done.stdout.decode(errors="replace").strip()

    def commit(self, files, subject="change"):
        """Writes the files, removes those that are None, and commits all. Returns the hash."""
        for name, content in files.items():
            if content is None:
                (self.path / name).unlink()
            else:
                write(self.path / name, content)
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "--allow-empty-message", "-m", subject)
        return self.git("rev-parse", "HEAD")

    def clone(self, path, *flags):
        self.git("clone", "-q", *flags, self.path.as_uri(), Path(path).absolute())
        return Repo(path)
