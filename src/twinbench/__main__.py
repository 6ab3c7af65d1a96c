"""Where the `twinbench` script and `python -m twinbench` start."""

import os
import sys

_INTERRUPTED = 130


def main() -> None:
    try:
        import signal

        # Until a command is under way, Ctrl-C has nothing to clean up.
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
