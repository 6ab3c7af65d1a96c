# The trial run of a user's benchmark, in a boot with one side; measure/trials.py says what it is
# for. These functions build on those of runner.sh.

LISTS=$SCRATCH/.lists

# list_files FOLDER NAME: lists the side's files in $LISTS/NAME. That covers its folder and, if it
# has a view, the view's upper layer and file systems in memory. A line has the mode as `ls` shows
# it, the size, the time of change, a tab, and the path as the side sees it. A directory has only
# its mode.
list_files() {
    find_places $1
    [ -n "$root" ] || in_memory=
    $BB mkdir -p $LISTS
    stat_found '%A %s %z	%n' $root $1 $in_memory -xdev \
        \( -path $inside$T -o -path $LISTS \) -prune -o 2>/dev/null |
        $BB awk -v root="$root" -v folder=$1 -v scratch=$SCRATCH '{
            tab = index($0, "\t"); state = substr($0, 1, tab - 1); path = substr($0, tab + 1)
            if (root != "" && index(path, root) == 1) path = substr(path, length(root) + 1)
            else if (index(path, folder) == 1) path = scratch substr(path, length(folder) + 1)
            print (state ~ /^d/ ? $1 " 0" : state) "\t" path
        }' >$LISTS/$2
}

# changes OLD NEW: prints the lines of the list NEW that are not in OLD. A file that was deleted
# gets a line with "x" in place of its mode.
changes() {
    $BB awk '{ path = substr($0, index($0, "\t") + 1) }
        NR == FNR { old[path] = $0; next }
        old[path] != $0 { print }
        { remains[path] }
        END { for (path in old) if (!(path in remains)) print "x 0\t" path }' $LISTS/$1 $LISTS/$2
}

# Sends the host an archive of all files that `prepare` and the warm-up changed. Later boots unpack
# it with restore_warm_up. It sends nothing if an archive cannot replace the warm-up: that is, if
# the changes include special files or files in memory, or exceed $WARM_BYTES.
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
    run_step keep 0
    report_step
    $BB rm -f $ROOT_0$DELETED $ROOT_0$DELETED.*
}

# trial_run FOLDER KEEP_FROM HAS_PIPELINES: runs the current benchmark's trial. A warm-up is
# archived if it takes at least KEEP_FROM hundredths of a second, and never if that is empty.
# HAS_PIPELINES is not empty if the benchmark has pipelines with traps.
trial_run() {
    use_command_of 0
    [ ! -s $T/prepare ] || list_files $1 unprepared
    if set_up_task 0; then
        list_files $1 prepared
        [ -s $T/prepare ] || $BB cp $LISTS/prepared $LISTS/unprepared
        trial_after_prepare "$@"
    fi
    clean_up_task 0
}

# The part of trial_run that comes between `prepare` and `cleanup`. It has the same arguments.
trial_after_prepare() {
    has_server=$(helpers=" $watchdog_pid " && find_left_running && echo "$left")
    before 0 || return
    run_step run 0 $COUNTER
    took=$(((${ended%.*} - ${began%.*}) * 100 + 1${ended#*.} - 1${began#*.}))
    report_step
    [ $outcome = passed ] && warm_up 0 $((warmup - 1)) || return
    list_files $1 warm
    changes prepared warm >$LISTS/by-warm-up
    # An archive cannot hold a server's memory, so a benchmark with one warms up in every boot.
    if [ -n "$2" ] && [ -n "$ROOT_0" ] && [ -z "$has_server" ]; then
        [ $((took * warmup)) -lt $2 ] || keep_warm_up
    fi
    # Go keeps what it has built in its cache, and not beside the sources.
    work=unchanged
    ! $BB grep -qE "	$SCRATCH/(work|go-cache)/" $LISTS/by-warm-up || work=changed
    # Run the benchmark again. A repeat may do far less than the first run, as `make` does, or a
    # pipeline may fail because the first run used up its input. Both show early, so the repeat is
    # stopped after about half of the first run's time.
    if [ $work = changed ] || [ -n "$3" ]; then
        emit repeat $work
        warm_up 0 1 $BB timeout -s KILL $((took / 200 + 1))
    fi
}
