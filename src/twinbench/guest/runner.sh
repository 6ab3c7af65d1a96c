# The second half of the guest runner: taking samples. Thousands of short ones may be taken, so a
# step starts no process that it can do without.
#
# The host defines these. Each replaces the shell that calls it.
#   as_side_N COMMAND...   runs a command in the view and folder of side N, with only its variables
#   sized SIDE COMMAND...  does the same, and adds the benchmark's sizes
# And this one:
#   use_command_of SIDE    calls use_command with what that side measures

# Each entry is a task's number and a side. A task may begin many times in one boot.
stopped=' ' warmed=' '
rested=-100

list_processes() {
    processes=' '
    for process in /proc/[0-9]*; do
        processes="$processes${process#/proc/} "
    done
}

# Whether a process is, or descends from, the watchdog or one that `prepare` left running.
is_helper() {
    while [ "$1" -gt 1 ]; do
        case $helpers in *" $1 "*) return 0 ;; esac
        read -r stat <"/proc/$1/stat" || return 1
        set -- ${stat##*) }
        set -- "$2"
    done
    return 1
}

# sweep PID...: kills every process but those in $spared, the helpers and these PIDs.
sweep() {
    for _ in 1 2 3 4 5 6 7 8 9 10; do
        known="$spared $* " spared=' ' killed=
        for process in /proc/[0-9]*; do
            process=${process#/proc/}
            case $known in
            *" $process "*) ;;
            *)
                [ -e "/proc/$process/exe" ] || continue
                if ! is_helper "$process"; then
                    kill -9 "$process" && killed=1
                    continue
                fi
                ;;
            esac
            spared="$spared$process "
        done
        [ -n "$killed" ] || break
    done 2>/dev/null
}

# Sets $left to the processes that the user's steps started, and that still run. A process of the
# system, such as one of WSL's, has no TMPDIR. One that is just starting has no variables at all.
find_left_running() {
    left=
    for process in /proc/[0-9]*; do
        case "$spared $readers " in *" ${process#/proc/} "*) continue ;; esac
        [ -e $process/exe ] && ! is_helper ${process#/proc/} || continue
        case $($BB tr '\0' ' ' <$process/environ) in '' | *TMPDIR=*) ;; *) continue ;; esac
        case " $($BB tr '\0' ' ' <$process/cmdline)" in
        ' timeout '* | */timeout\ * | *'busybox timeout '*) ;; # its watcher outlives the command
        *) left="$left $process" ;;
        esac
    done 2>/dev/null
}

# Writes to $T/left the names of the programs that a timed step did not wait for. A helper may take
# a moment to follow its parent, so they get as long as the step took, up to a fifth of a second.
# A server that the script has told to stop gets a whole second.
note_left_running() {
    tries=$(((${ended%.*} - ${began%.*}) * 100 + 1${ended#*.} - 1${began#*.}))
    [ $tries -le 20 ] || tries=20
    [ -z "$kills" ] || tries=100
    find_left_running
    for process in $left; do
        while [ -e $process/exe ] && [ $((tries -= 1)) -ge 0 ]; do $BB sleep 0.01; done
        [ ! -e $process/exe ] || $BB cat $process/comm >>$T/left
    done 2>/dev/null
}

# Kills a step that outlasts its time limit. It wakes only when that can first have happened.
watchdog() {
    trap '' TERM HUP
    pause=$limit
    while :; do
        $BB sleep "$pause"
        pause=$limit
        read -r now _ </proc/uptime
        read -r began target <$T/running || continue
        # Uptimes have two decimals, so these are hundredths of a second.
        left=$(((${began%.*} + limit - ${now%.*}) * 100 + 1${began#*.} - 1${now#*.}))
        if [ "$left" -gt 0 ]; then
            pause=$(((left + 9) / 100)).$(((left + 9) / 10 % 10))
        else
            $BB ps -o pid,ppid,stat,vsz,args >$T/log
            # Process 2 is the parent of the kernel's own threads, where the guest can see them.
            $BB awk '!($1 == 2 || $2 == 2) || $4 != "0"' $T/log | $BB tail -c "$LOG_BYTES" >$T/late
            read -r _ still <$T/running && [ "$still" = "$target" ] && kill $target
        fi
    done 2>/dev/null
}

# Keeps only the end of a step's output, however much it prints. The readers open the pipes
# themselves, so they have finished starting before the step can.
start_readers() {
    [ -p $T/out.pipe ] || $BB mkfifo $T/out.pipe $T/err.pipe $T/out.rest $T/err.rest $T/out.all
    for stream in out err; do
        copies= most=1048576 # a server from `prepare` may never stop printing
        [ $step != prepare ] || copies=$T/early
        if [ $step:$stream:$DIGEST = run:out:1 ]; then
            $BB md5sum $T/out.all >$T/digest &
            readers="$readers $!" copies=$T/out.all
        fi
        [ $stream = err ] || [ $saved = 0 ] || copies="$copies $side_root$OUTPUT" most=$saved
        pipe=$T/$stream.pipe
        if [ -n "$copies" ]; then
            copy $stream $most $copies
            pipe=$T/$stream.rest
        fi
        $BB tail -c "$LOG_BYTES" $pipe >$T/$stream &
        readers="$readers $!"
    done
}

# copy STREAM BYTES FILE...: passes a stream on, and copies it. A plain file gets only its start.
copy() {
    (
        trap '' XFSZ
        ulimit -f $(($2 / 512))
        exec <$T/$1.pipe >$T/$1.rest 2>/dev/null
        shift 2
        exec $BB tee -a "$@"
    ) &
    readers="$readers $!"
}

# start STEP SIDE [TIMER...]: runs a step. Where gcc could make tb-step, that stands in for the
# readers. But those of `prepare` must outlive it, for the output of a server.
start() {
    step=$1 side=$2 readers=
    shift 2
    eval "side_root=\$ROOT_$side"
    saved=0 traps=$T/$step.failed
    case $step in
    run) saved=$output_bytes ;;
    warmup) traps=$T/run.failed ;;
    esac
    case $step:$results_file in # a file from an earlier run must not pass for this one's
    run:?* | warmup:?*) (sized "$side" $BB rm -f -- "$results_file") 2>/dev/null ;;
    esac
    [ ! -s $traps ] || : >$traps
    [ -x $SCRATCH/bin/tb-step ] && [ $step != prepare ] || start_readers
    (
        if [ -n "$readers" ]; then
            exec >$T/out.pipe 2>$T/err.pipe
            signal=KILL
        else
            signal=ALRM ENTER="$SCRATCH/bin/tb-step $MARK $LOG_BYTES $DIGEST $OUTPUT $saved"
        fi
        read -r self _ </proc/self/stat
        read -r began _ </proc/uptime
        echo "$began -$signal $self" >$T/running
        sized "$side" "$@" /bin/sh -e $T/$step
    ) 2>/dev/null
    status=$?
    read -r ended _ </proc/uptime
    read -r began _ <$T/running || began=$ended
    : >$T/running
    # A failed stage of a pipeline whose reader had gone may only have met a broken pipe.
    outcome=passed
    [ "$status" = 0 ] || outcome=failed
    [ ! -s $traps ] || ! $BB grep -q read $traps || outcome=failed
}

# Sends its input, which is in gzip, to the host as the attachment of the step that has just ended.
send() {
    echo
    $BB base64 -w 65536 | $BB sed "s/.*/$MARK piece 0 & ./"
}

# A step has at most one: its file of results, all of a long output, or what an errand has made.
send_attachment() {
    if [ $step:$outcome = run:passed ] && [ -n "$results_file" ]; then
        (sized "$side" $BB head -c $RESULTS_BYTES -- "$results_file") 2>/dev/null | $BB gzip | send
    elif [ -e $side_root$OUTPUT ]; then
        [ $outcome = failed ] || $BB gzip -1 <$side_root$OUTPUT | send
        $BB rm $side_root$OUTPUT
    elif [ -s $side_root$ATTACHMENT ]; then
        send <$side_root$ATTACHMENT
        $BB rm $side_root$ATTACHMENT
    fi
}

# Without tb-step, busybox gets the kernel's counters. Some of its versions misreport peak memory.
# It would hide a death by a signal, so a shell turns that into a status.
find_counter() {
    [ ! -x $SCRATCH/bin/tb-step ] || return 0
    write $T/status '"$@"; exit $?'
    COUNTER="$BB time -o $T/usage -f %e,%U,%S,%R,%F,%w,%c /bin/sh $T/status"
    $COUNTER true 2>/dev/null || COUNTER=
    : >$T/usage
}

# Ends what the step left behind, and reports it.
finish() {
    case $step:$outcome:$timer in run:passed:?* | warmup:passed:?*) note_left_running ;; esac
    sweep $readers
    times=, disk=, packed=
    if [ -n "$readers" ]; then
        wait $readers
        pack $T/out $T/err
        used=, digest=
        if [ -s $T/digest ]; then
            read -r digest _ <$T/digest
            : >$T/digest
        fi
        if [ -s $T/usage ]; then
            while read -r line; do used=$line; done <$T/usage
            : >$T/usage
        fi
        emit output $used =$digest $packed
        packed=
    fi
    for file in $T/times $T/fine; do
        [ -s $file ] || continue
        while read -r name amount; do
            case $name in real | user | sys | nanoseconds) times=$times$name:$amount, ;; esac
        done <$file
        : >$file
    done
    send_attachment
    [ $outcome = passed ] || disk=,$($BB stat -f -c %a,%S,%d,%c $SCRATCH)
    pack $traps $T/late $T/left
    [ ! -s $T/left ] || : >$T/left
    [ ! -s $T/late ] || : >$T/late
    emit step $step $side $outcome $status $began $ended $times $disk $packed
}

tell_of_delay() {
    $BB sleep $PATIENCE >/dev/null
    step=prepare
    $BB tail -c 2000 $T/early >$T/so-far
    [ ! -s $T/waiting ] || { step=ready && $BB head -n 3 $T/tried >>$T/so-far; }
    emit_file $T/so-far delay $step
}

# What a successful `prepare` leaves running becomes a helper, and so do the readers of its output.
prepare() {
    : >$T/early
    : >$T/waiting
    tell_of_delay 2>/dev/null &
    teller=$!
    if [ -s $T/ready ]; then start prepare "$1" /bin/sh $T/serve $BB $T; else start prepare "$1"; fi
    { kill -9 $teller && wait $teller; } 2>/dev/null
    if [ $outcome = failed ]; then
        [ ! -s $T/waiting ] || step=ready
        finish
        return 1
    fi
    list_processes
    for process in $processes; do
        case $original in *" $process "*) ;; *) helpers="$helpers$process " ;; esac
    done
    $BB grep -m 20 'not found$' $T/early >$T/log && emit_file $T/log output , = =
    $BB rm -f $T/out $T/err $T/out.* $T/err.* $T/early
    emit step prepare $side passed 0 $began $ended , , = = =
}

# Pauses while the host times its controls, unless the last pause was only a moment ago.
rest() {
    [ -n "$RESTS" ] || return 0
    read -r now _ </proc/uptime
    now=$((${now%.*} * 100 + 1${now#*.} - 100))
    [ $((now - rested)) -ge 50 ] || return 0
    rested=$now
    emit rest
    $BB sleep 0.1
}

# before SIDE: fails if that step does.
before() {
    [ -s $T/before ] || return 0
    start before "$1"
    finish
    [ $outcome = passed ]
}

# warm_up SIDE RUNS [TIMER...]: fails if one of the runs does.
warm_up() {
    warming=$1 runs=$2
    shift 2
    while [ $((runs -= 1)) -ge 0 ]; do
        before $warming || return
        start warmup $warming $COUNTER "$@"
        finish
        [ $outcome = passed ] || return
    done
}

# restore_warm_up SIDE: puts in place what the warm-up of an earlier boot left; see trial.sh.
restore_warm_up() {
    [ -n "$warm_archive" ] && (sized "$1" /bin/sh -ec "
        cd /
        $BB cpio -i -d -m -u
        while IFS= read -r name; do $BB rm -rf \"\$name\"; done <$DELETED
        $BB rm $DELETED
        $BB sync -f $SCRATCH || $BB sync
    ") <"$ARCHIVES/$warm_archive" >/dev/null 2>&1
}

# Fails if this side is to take no more samples.
sample() {
    use_command_of "$1"
    before "$1" || return
    [ "$idle" = 0 ] || $BB sleep "$idle"
    start run "$1" $COUNTER $timer
    finish
    [ "$status" != 137 ] # out of time or memory: the next sample would be too
}

# script STEP TEXT
script() {
    if [ -n "$2" ]; then write $T/$1 "$2"; else : >$T/$1; fi
}

# use_command TEXT WARM_ARCHIVE KILLS: the last is not empty if the script stops other processes.
use_command() {
    write $T/run "$1"
    write $T/warmup "$1"
    warm_archive=$2 kills=$3
}

# benchmark NUMBER TIMEOUT IDLE TIMER WARMUP OUTPUT_BYTES RESULTS_FILE PREPARE READY BEFORE CLEANUP
benchmark() {
    emit begin "$1"
    task=$1 limit=$2 idle=$3 timer=$4 warmup=$5 output_bytes=$6 results_file=$7
    shift 7
    script prepare "$1"
    script ready "$2"
    script before "$3"
    script cleanup "$4"
}

# set_up_task SIDE: starts the watchdog, and runs `prepare`. Fails if that does.
set_up_task() {
    list_processes
    original=$processes spared=$processes
    watchdog >/dev/null &
    dog=$! helpers=" $! "
    [ ! -s $T/prepare ] || prepare "$1"
}

# clean_up_task SIDE: runs `cleanup`, and ends every process that the task started.
clean_up_task() {
    if [ -s $T/cleanup ]; then
        start cleanup "$1"
        finish
    fi
    helpers=' ' spared=$original
    sweep
    wait $dog 2>/dev/null
}

# take SIDE...: one sample for each word. With `prepare` or `cleanup`, all name the same side.
take() {
    rest
    if set_up_task "$1"; then
        for turn; do
            case $warmed in *" $task:$turn "*) continue ;; esac
            warmed="$warmed$task:$turn "
            use_command_of $turn
            restore_warm_up $turn || warm_up $turn $warmup $timer || stopped="$stopped$task:$turn "
        done
        for turn; do
            case $stopped in *" $task:$turn "*) continue ;; esac
            [ -s $T/prepare ] || rest
            sample "$turn" || stopped="$stopped$task:$turn "
        done
    fi
    clean_up_task "$1"
}

# listing PATH... [TEST...]: the names of what `find` finds, and the sizes and times of the files.
listing() {
    $BB find "$@" \( -type f -o -type l \) -exec $BB stat -c '%n %s %z' {} + -o -print 2>/dev/null
}

# Sets where a side's files are. A view's upper layer has all that was changed in its root.
find_places() {
    if [ "$1" = $SCRATCH ]; then
        root= process=/proc/self inside=
    else
        read -r process <$1.view/holder
        root=$1.view/upper inside=$process/root
    fi
}

# survey FOLDER...: digests of Go's caches, and of every other file on disk or in memory.
survey() {
    others=$(for folder; do
        find_places $folder
        in_memory=$($BB awk "\$3 ~ /tmpfs/ { print \"$inside\" \$2 }" $process/mounts)
        listing $root/ $folder $in_memory -xdev \
            \( -path $inside$T -o -path $folder/go-cache -o -path $root$GO_MODULES \) -prune -o
    done | $BB md5sum)
    caches=$(for folder; do
        find_places $folder
        listing $folder/go-cache $root$GO_MODULES
    done | $BB md5sum)
    emit survey "${others%% *}" "${caches%% *}"
}
