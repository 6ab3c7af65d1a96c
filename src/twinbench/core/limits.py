"""The largest size or count that is accepted for each kind of input.

The limits keep a damaged or hostile file from using up the memory or the disk. They were chosen by
judgement, to lie well above what real inputs need. When you change one, also change the table of
limits in docs/commands.md.
"""

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30

YAML_BYTES = 256 * KIB
YAML_DEPTH = 16
JSON_BYTES = 16 * MIB
BISECT_PLAN_BYTES = 128 * MIB  # over a kilobyte for each of the most commits in a range
SAMPLES_BYTES = 16 * MIB
PROFILE_BYTES = 64 * MIB
RUN_SAMPLES_BYTES = 256 * MIB
INDEX_BYTES = 32 * MIB
PACKAGE_LIST_BYTES = 512 * MIB  # Debian's and Ubuntu's, which stay on disk
CONTROL_BYTES = 8 * MIB

DOWNLOAD_BYTES = 4 * GIB
EXPANDED_BYTES = 7 * GIB
# Past the allowance, an archive may expand only this many times. Real ones stay under 20.
EXPANSION_RATIO = 200
EXPANSION_ALLOWANCE = 256 * MIB
XZ_MEMORY = 80 * MIB
ENTRIES = 400_000
PATH_BYTES = 4095

EMBEDDED_FILE_BYTES = 256 * KIB
EMBEDDED_TOTAL_BYTES = 2 * MIB
OWN_FILES = 20_000
WORK_ENTRIES = 200_000
WORK_BYTES = 2 * GIB

GUEST_LINE_BYTES = 256 * KIB
GUEST_LOG_BYTES = 16 * KIB
GUEST_OUTPUT_BYTES = 2 * GIB  # of one sample, where all of it must be read
SCRIPT_BYTES = 64 * KIB  # of a script in the user's work, for it to be checked
ROUNDS = 1000
SIDES = 32
COMMITS = 100_000  # in a range for `bisect`
HOSTS = 500
HOST_RUN_BYTES = 512 * MIB
BENCHMARKS = 1000  # in files of samples
UNITS = 64  # of one benchmark in them


def show(size: int) -> str:
    """Returns a size for a message, such as "1.5 GiB"."""
    for unit, name in ((GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")):
        if size >= unit:
            return f"{size / unit:.1f}".removesuffix(".0") + f" {name}"
    return f"{size} bytes"
