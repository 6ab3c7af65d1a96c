# stopwatch BUSYBOX CLOCK FILE COMMAND...: runs a command, and writes the nanoseconds that it took
# to FILE. It replaces tb-timer in an image without gcc. There, busybox's `time` runs this script,
# and adds the user and system time in hundredths of a second. The command inherits this shell's
# variables, so the names of those set here start with tb_.
tb_busybox=$1 tb_clock=$2 tb_file=$3
shift 3

# timer_list VARIABLE: reads the kernel's monotonic clock. This starts no process, but root in a
# user namespace is not allowed to do it.
timer_list() {
    { read -r _ && read -r _ && read -r _ _ "$1" _; } </proc/timer_list
}

# adjtimex VARIABLE: saves the wall clock in a file. It is for guests that cannot use timer_list.
adjtimex() {
    $tb_busybox adjtimex >"$tb_file.$1"
}

# from_adjtimex VARIABLE: turns that file into nanoseconds, once the timing is over.
from_adjtimex() {
    while read -r tb_name tb_value _; do
        case $tb_name in
        status:) tb_scale=$((tb_value & 8192 ? 1 : 1000)) ;; # STA_NANO
        time.tv_sec:) tb_seconds=$tb_value ;;
        time.tv_usec:) : $(($1 = tb_seconds * 1000000000 + tb_value * tb_scale)) ;;
        esac
    done <"$tb_file.$1"
}

$tb_clock tb_began || exit
"$@"
tb_status=$?
$tb_clock tb_ended || exit
[ $tb_clock = timer_list ] || { from_adjtimex tb_began && from_adjtimex tb_ended; }
echo "nanoseconds $((tb_ended - tb_began))" >"$tb_file"
exit $tb_status
