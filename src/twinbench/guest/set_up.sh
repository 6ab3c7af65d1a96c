# The first half of the guest's runner: it prepares a boot and gathers its fingerprint. script.py
# puts variables before these functions and calls after them. They need only /bin/sh and busybox.
# Keep this file short: `shell` passes it on a Windows command line.

BB=/bin/busybox
[ -x $BB ] || BB=/usr/bin/busybox
ENTER="$BB env -i"
CSRC=/opt/twinbench/csrc
# An OCI image's PATH, and its other variables as quoted words.
IMAGE_PATH= IMAGE_VARIABLES=
[ ! -f /opt/twinbench/image.env ] || . /opt/twinbench/image.env
if [ -n "$IMAGE_PATH" ]; then
    GUEST_PATH=$SCRATCH/bin:/opt/twinbench/bin:$IMAGE_PATH:$GUEST_PATH
    IMAGE_VARIABLES=$IMAGE_VARIABLES' "PATH=$GUEST_PATH"'
fi
export LC_ALL=C PATH="$GUEST_PATH"

# emit KIND FIELD...: sends a record; records.py lists them.
emit() {
    kind=$1
    shift
    read -r uptime _ </proc/uptime
    printf '\n%s %s %s %s .\n' "$MARK" "$kind" "$uptime" "$*"
}

# pack FILE...: adds each file to $packed as one word.
pack() {
    for file; do
        packed="$packed ="
        [ ! -s "$file" ] || packed=$packed$($BB base64 -w 0 "$file")
    done
}

# emit_file FILE KIND FIELD...
emit_file() {
    packed=
    pack "$1"
    shift
    emit "$@" $packed
}

clock() {
    read -r boot_id </proc/sys/kernel/random/boot_id
    read -r ticks </proc/stat
    emit "$1" "$($BB date +%s)" "${boot_id:-unknown}" $ticks
}

# stop REASON SUBJECT: ends a boot that cannot be set up.
stop() {
    emit_file $T/log stop "$1" "$2"
    exit 0
}

# set_up FOLDER...: empties $SCRATCH but for $COPIES (see copies.sh), and makes each side's folder.
set_up() {
    umask 022
    [ ! -d $T ] || $BB umount $T 2>/dev/null
    for old in $SCRATCH/* $SCRATCH/.[!.]*; do
        [ "$old" != "$COPIES" ] || continue
        [ ! -e "$old" ] && [ ! -L "$old" ] || $BB rm -rf "$old"
    done
    folders="$T $SCRATCH/bin $SCRATCH/tmp" temporary=
    for side; do
        folders="$folders $side/tmp $side/work $side/home/.config/go/telemetry"
        temporary="$temporary $side/tmp"
    done
    $BB mkdir -p $folders || exit 1
    $BB chmod 1777 $temporary # a server that drops root still inherits TMPDIR
    for side; do
        echo off >$side/home/.config/go/telemetry/mode
    done
    # The runner's own files are in memory, so that it can still report when the disk is full.
    $BB mount -t tmpfs -o size=16m runner $T 2>/dev/null
    $BB ip link set lo up 2>/dev/null
    # With no address but 127.0.0.1, glibc finds no IPv4 address for any name, not even localhost.
    { read -r _ && read -r _; } 2>/dev/null </proc/net/route ||
        $BB ip addr add 127.0.0.2/8 dev lo 2>/dev/null
    PROCESSORS=$($BB nproc)
    cd $SCRATCH || exit 1
}

# write FILE TEXT
write() {
    printf '%s\n' "$2" >"$1"
}

# set_sysfs FILE VALUE
set_sysfs() {
    { [ -f "$1" ] && write "$1" "$2"; } 2>$T/log || stop sysfs "$1"
}

# restore PROGRAM BASE64: installs what an earlier boot compiled.
restore() {
    write $T/program "$2"
    $BB base64 -d $T/program >"$SCRATCH/bin/$1" 2>$T/log || stop missing "$1"
}

# The source is in the image, unless the host has written it beside the runner's files.
compile() {
    source=$T/$1.c
    [ -f "$source" ] || source=$CSRC/$1.c
    command -v gcc >/dev/null && [ -f "$source" ] &&
        TMPDIR=$SCRATCH/tmp gcc -O2 -o "$SCRATCH/bin/$1" "$source" >$T/log 2>&1 &&
        { [ -z "$SEND_PROGRAMS" ] || emit_file "$SCRATCH/bin/$1" program "$1"; }
}

# need PROGRAM...: compiles those that are ours, and stops if any is missing.
need() {
    missing=
    for program; do
        command -v "$program" >/dev/null || compile "$program" || missing=$missing,$program
    done
    [ -z "$missing" ] || stop missing "$missing"
}

# find_timer CLOCK...: sets $TIMER to tb-timer. Without gcc, it is busybox's `time` around
# stopwatch.sh, with the first of these clocks that works.
find_timer() {
    TIMER="$SCRATCH/bin/tb-timer $T/times"
    [ ! -x $SCRATCH/bin/tb-timer ] && ! compile tb-timer || return 0
    ! $BB grep -qs 'No space left on device' $T/log || stop missing tb-timer
    TIMER="$BB time -p -o $T/times"
    for clock; do
        stopwatch="/bin/sh $T/stopwatch $BB $clock $T/fine"
        if $stopwatch true 2>/dev/null && $BB grep -q ' [1-9]' $T/fine; then
            TIMER="$TIMER $stopwatch"
            : >$T/fine
            emit timer $clock
            return
        fi
    done
    emit timer hundredths
}

hash_tool() {
    [ ! -f "$2" ] || echo "tool.$1:$($BB sha256sum <"$2")"
}

hash_tools() {
    for program; do
        hash_tool "${program##*/}" "$(command -v "$program")"
    done >>$T/facts 2>/dev/null
}

# Reads tools whose hashes are known into the page cache, as hashing them would have.
read_tools() {
    for program; do
        command -v "$program"
    done >$T/log
    $BB xargs -r $BB cat <$T/log >/dev/null 2>&1
}

# Records the libc that this shell runs on. On Debian with musl installed too, released baselines
# have musl's hash as tool.libc, so glibc's is named tool.glibc.
find_libc() {
    name=libc
    for libc in /lib/ld-musl-*.so.1 /lib/*-linux-gnu/libc.so.6; do
        [ -x "$libc" ] || continue
        if [ "${libc#/lib/ld-musl}" != "$libc" ] && $BB grep -q '/libc\.so\.6$' /proc/$$/maps; then
            name=glibc
            continue
        fi
        "$libc" 2>&1 | $BB sed -n '1,2s/^/libc:/p'
        hash_tool $name "$libc"
        break
    done >>$T/facts 2>/dev/null
}

# Tells the host if /bin/sh is dash, which differs from busybox's ash.
find_dash() {
    case $($BB readlink -f /bin/sh) in */dash) emit dash ;; esac
}

# go_version SIDE: its variables may choose another Go.
go_version() {
    ("as_side_$1" go version) >$T/log 2>/dev/null
    emit_file $T/log go "$1"
}

# facts FILE...: sends these files and more for the fingerprint.
facts() {
    cgroup=/sys/fs/cgroup$($BB sed -n 's/^0:://p' /proc/self/cgroup 2>/dev/null)
    cgroup=${cgroup%/}
    while [ "${#cgroup}" -gt 7 ]; do
        set -- "$@" "$cgroup/cpu.max" "$cgroup/memory.max"
        cgroup=${cgroup%/*}
    done
    {
        $BB grep -s -H -m 40 '' "$@" /sys/devices/system/cpu/vulnerabilities/*
        $BB grep -s -H -E "^[^ ]+ (/|/var|$SCRATCH) " /proc/mounts
        echo "nproc:$PROCESSORS"
    } >>$T/facts 2>/dev/null
    emit_file $T/facts facts
}
