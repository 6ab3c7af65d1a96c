"""Where the `twinbench` script and `python -m twinbench` start."""

import os
import sys

_INTERRUPTED = 130  # the usual exit status after Ctrl-C: 128 + SIGINT


def main() -> None:
    """Runs the command that was typed, or with `--as-host` a host's end of `bench --hosts`."""
    try:
        import signal

        # Until a command is under way there is nothing to clean up, so Ctrl-C exits at once
        # instead of printing a traceback from the middle of an import.
        signal.signal(signal.SIGINT, lambda *_: os._exit(_INTERRUPTED))
    except KeyboardInterrupt:
        os._exit(_INTERRUPTED)
    if sys.argv[1:2] == ["--as-host"]:
        from twinbench.fleet import as_host

        sys.exit(as_host.main(sys.argv[2:]))
    from twinbench.tasks import program

    program.main()


if __name__ == "__main__":
    main()
