# The second half of the guest runner: taking samples. Thousands of short ones may be taken, so a
# step starts no process that it can do without.
#
# The host defines these. Each replaces the shell that calls it.
#   as_side_N COMMAND...   runs a command in the view and folder of side N, with only its variables
#   sized SIDE COMMAND...  does the same, and adds the benchmark's sizes
# And this one:
#   use_command_of SIDE    calls use_command with what that side measures

# Each entry is a task's number and a side. A task may begin many times in one boot.
stopped=' ' tried=' '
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
        pipe=$T/$stream.rest
        case $step:$stream:$DIGEST in
        prepare:*) copy $stream $T/early ;;
        run:out:1)
            $BB md5sum $T/out.all >$T/digest &
            readers="$readers $!"
            copy out $T/out.all
            ;;
        *) pipe=$T/$stream.pipe ;;
        esac
        $BB tail -c "$LOG_BYTES" $pipe >$T/$stream &
        readers="$readers $!"
    done
}

# copy STREAM FILE: a plain file gets only the first megabyte or so, since a server may never stop.
copy() {
    (
        trap '' XFSZ
        ulimit -f 2048
        exec $BB tee -a "$2" <$T/$1.pipe >$T/$1.rest 2>/dev/null
    ) &
    readers="$readers $!"
}

# start STEP SIDE [TIMER...]: runs a step. Where gcc could make tb-step, that stands in for the
# readers. But those of `prepare` must outlive it, for the output of a server.
start() {
    step=$1 side=$2 readers=
    shift 2
    [ ! -s $T/$step.failed ] || : >$T/$step.failed
    [ -x $SCRATCH/bin/tb-step ] && [ $step != prepare ] || start_readers
    (
        if [ -n "$readers" ]; then
            exec >$T/out.pipe 2>$T/err.pipe
            signal=KILL
        else
            signal=ALRM ENTER="$SCRATCH/bin/tb-step $MARK $LOG_BYTES $DIGEST"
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
    [ ! -s $T/$step.failed ] || ! $BB grep -q read $T/$step.failed || outcome=failed
}

# send FILE: moves it to the host.
send() {
    echo
    $BB base64 -w 65536 "$1" | $BB sed "s/.*/$MARK piece 0 & ./"
    $BB rm "$1"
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
    [ ! -s "$ROOT_0$ATTACHMENT" ] || send "$ROOT_0$ATTACHMENT"
    [ $outcome = passed ] || disk=,$($BB stat -f -c %a,%S,%d,%c $SCRATCH)
    pack $T/$step.failed $T/late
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
    $BB rm -f $T/out $T/err $T/out.* $T/err.* $T/early
    emit step prepare $side passed 0 $began $ended , , = =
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

# Fails if this side is to take no more samples.
sample() {
    use_command_of "$1"
    if [ -s $T/before ]; then
        start before "$1"
        finish
        [ $outcome = passed ] || return 1
    fi
    for file in $T/run.failed.*; do
        [ ! -s $file ] || : >$file
    done
    [ "$idle" = 0 ] || $BB sleep "$idle"
    start run "$1" $COUNTER $timer
    if needs_trial "$1"; then
        tried="$tried$task:$1 "
        emit trial
        finish
        start trial "$1"
        finish
    else
        finish
        [ "$status" != 137 ] # out of time or memory: the next sample would be too
    fi
}

# Whether the sample may have run pipelines unwatched, and this side has had no trial yet.
needs_trial() {
    [ $outcome = passed ] && [ -s $T/watched ] || return 1
    case $tried in *" $task:$1 "*) return 1 ;; esac
    [ "$TRAPS" != none ] || return 0
    for file in $T/run.failed.*.twice; do
        [ ! -s $file ] || return 0
    done
    return 1
}

# script STEP TEXT
script() {
    if [ -n "$2" ]; then write $T/$1 "$2"; else : >$T/$1; fi
}

# use_command RUN WATCHED: the second is the first with every trap, for the trial.
use_command() {
    write $T/run "$1"
    script watched "$2"
}

# benchmark NUMBER TIMEOUT IDLE TIMER PREPARE READY BEFORE CLEANUP
benchmark() {
    emit begin "$1"
    task=$1 limit=$2 idle=$3 timer=$4
    script prepare "$5"
    script ready "$6"
    script before "$7"
    script cleanup "$8"
    write $T/trial "/bin/sh -e $T/before; exec /bin/sh -e $T/watched"
}

# take SIDE...: one sample for each word. With `prepare` or `cleanup`, all name the same side.
take() {
    rest
    list_processes
    original=$processes spared=$processes
    watchdog >/dev/null &
    dog=$! helpers=" $! "
    if [ ! -s $T/prepare ] || prepare "$1"; then
        for turn; do
            case $stopped in *" $task:$turn "*) continue ;; esac
            [ -s $T/prepare ] || rest
            sample "$turn" || stopped="$stopped$task:$turn "
        done
    fi
    if [ -s $T/cleanup ]; then
        start cleanup "$1"
        finish
    fi
    helpers=' ' spared=$original
    sweep
    wait $dog 2>/dev/null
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
    repeat_survey
}

repeat_survey() {
    emit survey "${others%% *}" "${caches%% *}"
}
