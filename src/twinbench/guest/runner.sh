# The second half of the guest's runner: it takes the samples. set_up.sh is the first half, and
# records.py lists the records that both send to the host. Start at take_samples.
#
# A step is one run of one of a benchmark's scripts: prepare, ready, before, warmup, run or cleanup.
# Its text is in $T/STEP, where $T is the runner's own folder. A boot may take thousands of short
# samples, so a step uses the shell's built-in commands wherever it can avoid a process.
#
# Times come from /proc/uptime, which has two decimals. The shell has only integers, so ${t%.*} is
# the seconds and 1${t#*.} is the hundredths plus 100. The 1 keeps 08 from being read as octal.
#
# script.py generates three more functions. The first two replace the shell that calls them.
#   as_side_N COMMAND...          runs a command in side N's view and folder, with its variables
#   as_benchmark SIDE COMMAND...  does the same, and adds the benchmark's sizes and secrets
#   use_command_of SIDE           calls use_command with the script that this side measures

# Lists of TASK:SIDE: the sides that take no more samples of a task, and those that have had their
# warm-up. They last for the whole boot, because a task may begin many times.
stopped=' ' warmed=' '
last_pause=-100

# Sets $processes to the IDs of all processes, with a space on both sides of each.
list_processes() {
    processes=' '
    for process in /proc/[0-9]*; do
        processes="$processes${process#/proc/} "
    done
}

# is_helper PID: succeeds if the process is in $helpers, or descends from one that is. The helpers
# are the watchdog and what `prepare` left running. They live until the task ends.
is_helper() {
    while [ "$1" -gt 1 ]; do
        case $helpers in *" $1 "*) return 0 ;; esac
        read -r stat <"/proc/$1/stat" || return 1
        set -- ${stat##*) }
        set -- "$2"
    done
    return 1
}

# kill_others PID...: kills every process except those in $spared, the helpers and these PIDs. It
# makes up to ten passes, because a process may start a child just before it is killed.
kill_others() {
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

# Sets $left to the /proc folders of the processes that the user's steps started, and that still
# run. They are recognised by TMPDIR, which every step gets and the system's processes, such as
# WSL's, lack. A process that is just starting shows no variables at all, so it counts too.
find_left_running() {
    left=
    for process in /proc/[0-9]*; do
        case "$spared $readers " in *" ${process#/proc/} "*) continue ;; esac
        [ -e $process/exe ] && ! is_helper ${process#/proc/} || continue
        case $($BB tr '\0' ' ' <$process/environ) in '' | *TMPDIR=*) ;; *) continue ;; esac
        case " $($BB tr '\0' ' ' <$process/cmdline)" in
        # busybox's `timeout` leaves a process of its own behind for a moment. That is not the
        # user's.
        ' timeout '* | */timeout\ * | *'busybox timeout '*) ;;
        *) left="$left $process" ;;
        esac
    done 2>/dev/null
}

# Writes to $T/left the names of the programs that a timed step did not wait for. The host fails
# such a sample, because part of its work was not timed.
#
# A child may need a moment to exit after its parent. So this waits as long as the step took, up to
# 0.2 s, or for 1 s if the script uses `kill`. Longer waits would miss more background work, and
# shorter ones would fail good samples. Both limits were chosen by judgement.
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

# Runs in the background, and kills a step that takes more than $limit seconds. $T/running holds the
# step's start time and the arguments for `kill`. Before the kill, it lists the processes in
# $T/late. It sleeps until a step can first be late, so that it rarely wakes during a sample.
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
            # Leave out the kernel's own threads: process 2 and its children, with no memory.
            $BB awk '!($1 == 2 || $2 == 2) || $4 != "0"' $T/log | $BB tail -c "$LOG_BYTES" >$T/late
            read -r _ still <$T/running && [ "$still" = "$target" ] && kill $target
        fi
    done 2>/dev/null
}

# Starts the readers: background processes that drain a step's two streams, and keep the last
# $LOG_BYTES of each in $T/out and $T/err. Their IDs are added to $readers. They open the pipes
# themselves, so the step cannot begin until they have finished starting.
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

# copy STREAM BYTES FILE...: starts a reader that passes a stream on to STREAM.rest, and also writes
# it to the files. A regular file gets only the first BYTES.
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

# run_step STEP SIDE [WRAPPER...]: runs a step and waits for it. WRAPPER is a command, such as the
# timer, that runs the step's shell. Sets $status, $outcome, $began and $ended for report_step.
#
# tb-step collects the output if the image's gcc could compile it. Otherwise the readers do.
# `prepare` always has readers, because a server that it starts goes on printing after the step.
run_step() {
    step=$1 side=$2 readers=
    shift 2
    eval "side_root=\$ROOT_$side"
    saved=0 traps=$T/$step.failed
    case $step in
    run) saved=$output_bytes ;;
    warmup) traps=$T/run.failed ;;
    esac
    case $step:$results_file in # a file from an earlier run must not pass for this one's
    run:?* | warmup:?*) (as_benchmark "$side" $BB rm -f -- "$results_file") 2>/dev/null ;;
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
        as_benchmark "$side" "$@" /bin/sh -e $T/$step
    ) 2>/dev/null
    status=$?
    read -r ended _ </proc/uptime
    read -r began _ <$T/running || began=$ended
    : >$T/running
    # The traps of pipelines.py write "read" if a command failed while the next one was still
    # reading. If they write "closed", the cause may be only a broken pipe, and the host decides.
    outcome=passed
    [ "$status" = 0 ] || outcome=failed
    case $step:$on_failure in run:ignore | warmup:ignore) # as `is_own_status` in model/suite.py
        [ $((status == 126 || status == 127 || (status > 128 && status <= 192))) = 1 ] ||
            outcome=passed
        ;;
    esac
    [ ! -s $traps ] || ! $BB grep -q read $traps || outcome=failed
}

# Sends its input, which must be gzip data, to the host as the attachment of the current step.
send() {
    echo
    $BB base64 -w 65536 | $BB sed "s/.*/$MARK piece 0 & ./"
}

# Sends the step's attachment, if it has one. That is the first of: its file of results, the whole
# of a long output, or the file that the step wrote to $ATTACHMENT.
send_attachment() {
    if [ $step:$outcome = run:passed ] && [ -n "$results_file" ]; then
        (as_benchmark "$side" $BB head -c $RESULTS_BYTES -- "$results_file") 2>/dev/null |
            $BB gzip | send
    elif [ -e $side_root$OUTPUT ]; then
        [ $outcome = failed ] || $BB gzip -1 <$side_root$OUTPUT | send
        $BB rm $side_root$OUTPUT
    elif [ -s $side_root$ATTACHMENT ]; then
        send <$side_root$ATTACHMENT
        $BB rm $side_root$ATTACHMENT
    fi
}

# Sets $COUNTER to a wrapper that records a step's CPU time, page faults and context switches. It
# stays empty if tb-step is there to do that, or if busybox's `time` does not work.
#
# Peak memory is left out, because some versions of busybox misreport it. Its `time` also hides a
# death by a signal, so a shell in between turns that into an exit status.
find_counter() {
    [ ! -x $SCRATCH/bin/tb-step ] || return 0
    write $T/status '"$@"; exit $?'
    COUNTER="$BB time -o $T/usage -f %e,%U,%S,%R,%F,%w,%c /bin/sh $T/status"
    $COUNTER true 2>/dev/null || COUNTER=
    : >$T/usage
}

# Kills what the last step left running, and sends the step's records to the host.
report_step() {
    case $step:$outcome:$timer in run:passed:?* | warmup:passed:?*) note_left_running ;; esac
    kill_others $readers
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

# Runs in the background during `prepare`. After $PATIENCE seconds it sends the output so far, so
# that the host can show the user what it is waiting for.
report_delay() {
    $BB sleep $PATIENCE >/dev/null
    step=prepare
    $BB tail -c 2000 $T/early >$T/so-far
    [ ! -s $T/waiting ] || { step=ready && $BB head -n 3 $T/tried >>$T/so-far; }
    emit_file $T/so-far delay $step
}

# prepare SIDE: runs `prepare`, and then `ready` until that succeeds. Fails if either fails for
# good. Otherwise every new process becomes a helper: the servers, and the readers of their output.
prepare() {
    : >$T/early
    : >$T/waiting
    report_delay 2>/dev/null &
    delay_reporter=$!
    if [ -s $T/ready ]; then
        run_step prepare "$1" /bin/sh $T/serve $BB $T
    else
        run_step prepare "$1"
    fi
    { kill -9 $delay_reporter && wait $delay_reporter; } 2>/dev/null
    if [ $outcome = failed ]; then
        [ ! -s $T/waiting ] || step=ready
        report_step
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

# Stays idle for 0.1 s, so that the host can time its controls while no benchmark runs. It pauses at
# most once in 0.5 s, which limits the pauses to a fifth of the boot's time.
pause_for_controls() {
    [ -n "$PAUSES" ] || return 0
    read -r now _ </proc/uptime
    now=$((${now%.*} * 100 + 1${now#*.} - 100))
    [ $((now - last_pause)) -ge 50 ] || return 0
    last_pause=$now
    emit pause
    $BB sleep 0.1
}

# before SIDE: runs the `before` step if there is one, and fails if that does.
before() {
    [ -s $T/before ] || return 0
    run_step before "$1"
    report_step
    [ $outcome = passed ]
}

# warm_up SIDE RUNS [WRAPPER...]: runs the benchmark RUNS times, and fails at the first failure.
warm_up() {
    warming=$1 runs=$2
    shift 2
    while [ $((runs -= 1)) -ge 0 ]; do
        before $warming || return
        run_step warmup $warming $COUNTER "$@"
        report_step
        [ $outcome = passed ] || return
    done
}

# restore_warm_up SIDE: unpacks the files that the warm-up left in the trial run (see trial.sh), so
# that it need not run again. Fails if there is no such archive, or if it cannot be unpacked.
restore_warm_up() {
    [ -n "$warm_archive" ] && (as_benchmark "$1" /bin/sh -ec "
        cd /
        $BB cpio -i -d -m -u
        while IFS= read -r name; do $BB rm -rf \"\$name\"; done <$DELETED
        $BB rm $DELETED
        $BB sync -f $SCRATCH || $BB sync
    ") <"$ARCHIVES/$warm_archive" >/dev/null 2>&1
}

# take_sample SIDE: runs `before`, the idle time and `run`. Fails if the side should take no more
# samples of this task.
take_sample() {
    use_command_of "$1"
    before "$1" || return
    [ "$idle" = 0 ] || $BB sleep "$idle"
    run_step run "$1" $COUNTER $timer
    report_step
    # 137 is a death by SIGKILL: the sample ran out of time or memory, and the next would too.
    [ "$status" != 137 ] && [ "$on_failure" != stop ]
}

# write_step STEP TEXT: saves a step's script. An empty file means that there is no such step.
write_step() {
    if [ -n "$2" ]; then write $T/$1 "$2"; else : >$T/$1; fi
}

# use_command TEXT WARM_ARCHIVE KILLS ON_FAILURE: sets the script for the next samples. WARM_ARCHIVE
# is for restore_warm_up. KILLS is not empty if the script may stop other processes. ON_FAILURE is
# "ignore" to accept its exit status, "stop" if it is known to fail, or empty.
use_command() {
    write $T/run "$1"
    write $T/warmup "$1"
    warm_archive=$2 kills=$3 on_failure=$4
}

# benchmark NUMBER TIMEOUT IDLE TIMER WARMUP OUTPUT_BYTES RESULTS_FILE PREPARE READY BEFORE CLEANUP
# Makes task NUMBER the current one, and tells the host. The last four arguments are scripts.
benchmark() {
    emit begin "$1"
    task=$1 limit=$2 idle=$3 timer=$4 warmup=$5 output_bytes=$6 results_file=$7
    shift 7
    write_step prepare "$1"
    write_step ready "$2"
    write_step before "$3"
    write_step cleanup "$4"
}

# set_up_task SIDE: starts the watchdog, and runs `prepare`. Fails if that does.
set_up_task() {
    list_processes
    original=$processes spared=$processes
    watchdog >/dev/null &
    watchdog_pid=$! helpers=" $! "
    [ ! -s $T/prepare ] || prepare "$1"
}

# clean_up_task SIDE: runs `cleanup`, and ends every process that the task started.
clean_up_task() {
    if [ -s $T/cleanup ]; then
        run_step cleanup "$1"
        report_step
    fi
    helpers=' ' spared=$original
    kill_others
    wait $watchdog_pid 2>/dev/null
}

# take_samples SIDE...: warms up each side that needs it, and then takes one sample for each
# argument, in order. If the benchmark has `prepare` or `cleanup`, all arguments name one side.
take_samples() {
    pause_for_controls
    if set_up_task "$1"; then
        for index; do
            case $warmed in *" $task:$index "*) continue ;; esac
            warmed="$warmed$task:$index "
            use_command_of $index
            restore_warm_up $index || warm_up $index $warmup $timer ||
                stopped="$stopped$task:$index "
        done
        for index; do
            case $stopped in *" $task:$index "*) continue ;; esac
            [ -s $T/prepare ] || pause_for_controls
            take_sample "$index" || stopped="$stopped$task:$index "
        done
    fi
    clean_up_task "$1"
}

# stat_found FORMAT PATH... [TEST...]: runs `stat` on all that `find` finds. With `-exec ... +`,
# busybox would leave out thousands of names in a large folder, as too long a command line.
stat_found() {
    format=$1
    shift
    $BB find "$@" -print0 | $BB xargs -0 -r $BB stat -c "$format"
}

# listing PATH... [TEST...]: prints every name that `find` finds. Files and links also get their
# size and time of change.
listing() {
    stat_found '%n %s %z' "$@" \( -type f -o -type l \)
    $BB find "$@" ! -type f ! -type l -print
} 2>/dev/null

# find_places FOLDER: sets where the files are of the side that has this folder.
#   $root       the upper layer of its view, which holds all changes to its root; empty with no view
#   $inside     the prefix with which the runner reaches a path as the side sees it
#   $in_memory  the file systems in memory that its benchmarks can write to. WSL's own are left out,
#               because WSL and WSLg write there at any time, such as logs in /mnt/wslg.
find_places() {
    if [ "$1" = $SCRATCH ]; then
        root= process=/proc/self inside=
    else
        read -r process <$1.view/holder
        root=$1.view/upper inside=$process/root
    fi
    in_memory=$($BB awk -v inside="$inside" '
        $3 ~ /tmpfs/ && $4 ~ /^rw/ && $2 !~ "^/mnt/wslg?(/|$)" { print inside $2 }' $process/mounts)
}

# digest_files FOLDER...: sends two digests of these sides' file listings: one of all files outside
# Go's caches, on disk or in memory, and one of Go's caches. The host compares the digests from
# before and after a benchmark, to learn where it leaves files.
digest_files() {
    others=$(for folder; do
        find_places $folder
        listing $root/ $folder $in_memory -xdev \
            \( -path $inside$T -o -path $folder/go-cache -o -path $root$GO_MODULES \) -prune -o
    done | $BB md5sum)
    caches=$(for folder; do
        find_places $folder
        listing $folder/go-cache $root$GO_MODULES
    done | $BB md5sum)
    emit digests "${others%% *}" "${caches%% *}"
}
