# The trial run of a user's benchmark, in a boot with one side; measure/trials.py says what it is
# for. These functions build on those of runner.sh.

LISTS=$SCRATCH/.lists

# list_files FOLDER NAME: writes to $LISTS/NAME a line for every file that the side has changed or
# could have: its kind, size and time of change, a tab, and the path by which the side knows it.
list_files() {
    find_places $1
    in_memory=
    [ -z "$root" ] || in_memory=$($BB awk "\$3 ~ /tmpfs/ { print \"$inside\" \$2 }" $process/mounts)
    $BB mkdir -p $LISTS
    $BB find $root $1 $in_memory -xdev \( -path $inside$T -o -path $LISTS \) -prune -o \
        -exec $BB stat -c '%A %s %z	%n' {} + 2>/dev/null |
        $BB awk -v root="$root" -v folder=$1 -v scratch=$SCRATCH '{
            tab = index($0, "\t"); state = substr($0, 1, tab - 1); path = substr($0, tab + 1)
            if (root != "" && index(path, root) == 1) path = substr(path, length(root) + 1)
            else if (index(path, folder) == 1) path = scratch substr(path, length(folder) + 1)
            print (state ~ /^d/ ? $1 " 0" : state) "\t" path
        }' >$LISTS/$2
}

# changes OLD NEW: the lines of one list that the other lacks. A file that is gone has the kind "x".
changes() {
    $BB awk '{ path = substr($0, index($0, "\t") + 1) }
        NR == FNR { old[path] = $0; next }
        old[path] != $0 { print }
        { remains[path] }
        END { for (path in old) if (!(path in remains)) print "x 0\t" path }' $LISTS/$1 $LISTS/$2
}

# Attaches an archive of all that `prepare` and the warm-up changed, for restore_warm_up. It does
# nothing if an archive cannot stand for that: if there are special files, files in memory, or too
# many bytes.
keep_warm_up() {
    : >$LISTS/changed
    [ ! -s $LISTS/by-warm-up ] || changes unprepared warm >$LISTS/changed
    $BB awk -v most=$WARM_BYTES '!/^[-dlx]/ || /\t\/proc\// || (bytes += $2) > most { exit 1 }' \
        $LISTS/changed || return 0
    $BB sed -n 's/^x[^	]*	//p' $LISTS/changed >$ROOT_0$DELETED
    { echo $DELETED && $BB sed -n 's/^[^x][^	]*	//p' $LISTS/changed; } >$ROOT_0$DELETED.kept
    # Not every busybox has a tar that can read its names from a file.
    write $T/keep "$BB cpio -o -H newc <$DELETED.kept >$DELETED.cpio
        $BB gzip -1 <$DELETED.cpio >$ATTACHMENT"
    start keep 0
    finish
    $BB rm -f $ROOT_0$DELETED $ROOT_0$DELETED.*
}

# try_out FOLDER KEEP_FROM HAS_PIPELINES: KEEP_FROM is the hundredths of a second from which a
# warm-up is worth keeping, or empty if it never is.
try_out() {
    use_command_of 0
    [ ! -s $T/prepare ] || list_files $1 unprepared
    if set_up_task 0; then
        list_files $1 prepared
        [ -s $T/prepare ] || $BB cp $LISTS/prepared $LISTS/unprepared
        try_prepared "$@"
    fi
    clean_up_task 0
}

try_prepared() {
    has_server=$(helpers=" $dog " && find_left_running && echo "$left")
    before 0 || return
    start run 0 $COUNTER
    took=$(((${ended%.*} - ${began%.*}) * 100 + 1${ended#*.} - 1${began#*.}))
    finish
    [ $outcome = passed ] && warm_up 0 $((warmup - 1)) || return
    list_files $1 warm
    changes prepared warm >$LISTS/by-warm-up
    # A server's state is in its memory, so a benchmark with one warms up in every boot.
    if [ -n "$2" ] && [ -n "$ROOT_0" ] && [ -z "$has_server" ]; then
        [ $((took * warmup)) -lt $2 ] || keep_warm_up
    fi
    # Go keeps what it has built in its cache, and not beside the sources.
    work=unchanged
    ! $BB grep -qE "	$SCRATCH/(work|go-cache)/" $LISTS/by-warm-up || work=changed
    # A repeat may do far less than the first run, or fail in a pipeline whose input is used up.
    # Both show early, so it gets only half as long.
    if [ $work = changed ] || [ -n "$3" ]; then
        emit repeat $work
        warm_up 0 1 $BB timeout -s KILL $((took / 200 + 1))
    fi
}
