# Runs the script $tb_script $tb_repeats times under perf, at $tb_hertz samples a second. It writes
# the gzip file $tb_attachment: a line with "kernel" or "user", which says whether perf could sample
# the kernel, and then the folded stacks. perf resolves the symbols here in the guest, because the
# host has neither the programs nor the kernel that ran.

# With $tb_ignore_failure, any exit status will do: the samples have shown that the script works.
[ -z "${tb_ignore_failure-}" ] || tb_script="( $tb_script
) || :"

case $0 in */warmup) exec /bin/sh -e -c "$tb_script" ;; esac # a warm-up is not profiled

tb_data=$tb_attachment.data tb_began=$tb_attachment.began

record() {
    perf record --quiet --output "$tb_data" --freq "$tb_hertz" -g "$@" \
        --no-buildid --no-buildid-cache --no-bpf-event -- /bin/sh -c '
            : >"$1"
            tb_left=$2
            while [ $((tb_left -= 1)) -ge 0 ]; do /bin/sh -e -c "$3" || exit; done
        ' sh "$tb_began" "$tb_repeats" "$tb_script" >&2
}

# An awk program that folds stacks: it prints each distinct stack on one line, with its count. perf
# prints a sample as the name of its program, a line for each frame from the innermost, and a blank
# line.
FOLD='
function end_sample() {
    if (program == "") return
    if (stack == "") stack = ";[unknown]"
    if (is_system_call) returns[program, user_address] = 1
    samples[program stack, program, is_in_kernel ? "" : user_address]++
    program = stack = user_address = last = ""
    is_in_kernel = is_system_call = 0
}
/^$/ { end_sample(); next }
!/^\t/ {
    end_sample()
    program = $0
    gsub(/^ +| +$/, "", program)
    gsub(/;/, ":", program)
    if (program == "") program = "[unknown]"
    next
}
{
    name = file = substr($0, index($0, $1) + length($1) + 1)
    sub(/ \([\/[].*/, "", name)
    is_kernel = length($1) == 16 && $1 ~ /^ff/
    if (name == "[unknown]") {
        if (file ~ /\(\[unknown\]\)$/ && stack != "") next
        sub(/.*[\/[]/, "", file)
        sub(/\]?\)$/, "", file)
        name = "[" file "]"
        if (name == last) next
    }
    last = name
    gsub(/;/, ":", name)
    if (is_kernel) is_in_kernel = 1
    else if (user_address == "") user_address = $1
    if (is_kernel && name ~ /^(do_syscall_64|entry_SYSCALL|el0_svc)/) is_system_call = 1
    stack = ";" name (is_kernel ? "_[k]" : "") stack
}
# Interrupts are off while the kernel returns from a system call. A sample that is due then is taken
# at the first instruction back in the program. Such samples get a frame of their own, so that they
# do not count as time spent in that instruction.
END {
    end_sample()
    for (key in samples) {
        split(key, part, SUBSEP)
        is_return = part[3] != "" && ((part[2], part[3]) in returns)
        folded[part[1] (is_return ? ";[syscall exit]_[k]" : "")] += samples[key]
    }
    for (stack in folded) print stack, folded[stack]
}'

busybox rm -f "$tb_data" "$tb_began"
tb_scope=kernel tb_status=0
record --event cpu-clock || tb_status=$?
if [ ! -e "$tb_began" ]; then
    tb_scope=user tb_status=0
    record --event cpu-clock:u --user-callchains || tb_status=$?
fi
[ $tb_status = 0 ] || exit $tb_status
perf script --input "$tb_data" --no-inline --max-stack 64 --fields comm,ip,sym,dso >"$tb_data.text"
busybox awk "$FOLD" "$tb_data.text" >"$tb_data"
{ echo $tb_scope && busybox cat "$tb_data"; } | busybox gzip >"$tb_attachment"
busybox rm "$tb_data" "$tb_data.text"
echo 1
