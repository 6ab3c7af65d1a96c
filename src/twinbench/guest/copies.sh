# Lets a boot use the copies of work and of dependencies that an earlier boot unpacked. Unpacking a
# large archive, writing it to the disk and removing it again can take far longer than the samples.
#
# A copy is listed before the first step, and is moved into a slot in $COPIES after the last one.
# The next boot lists it again, and undoes what the steps did. If it cannot, it unpacks the archive.
# A copy is used by only one side at a time, and is always a plain folder on the guest's disk.
#
# A slot is a folder named by the archive's hash and then a $MARK, which starts with @. It holds:
#   files  the copy, while no side uses it
#   list   the output of list_copy for the copy, as it was before the steps
#   read   the names of the files that a step has read in any boot

# A smaller archive is unpacked about as quickly as its copy is checked. Chosen by judgement.
LEAST_BYTES_TO_KEEP=4194304
in_use= # the copies of this boot that will be kept, as words of the form SLOT:FOLDER
slots_made=0

# Lists the current folder. A line has three fields, with tabs between them: what must not change,
# a time, and the name. The time is that of modification for a folder, and of access for a file.
list_copy() {
    stat_found 'd %a %u %g	%Y	%n' . -type d && stat_found 'f %s %z	%x	%n' . -type f &&
        stat_found 'o %z	-	%n' . ! -type d ! -type f
}

# Succeeds if the disk records when a file is read, and has times finer than a second. Otherwise a
# listing could miss what a step has done.
has_exact_times() {
    $BB mkdir -p $COPIES && echo >$COPIES/probe && $BB touch -d @1 $COPIES/probe || return
    read -r _ <$COPIES/probe
    case $($BB stat -c '%X %z' $COPIES/probe) in '1 '* | *.000000000*) return 1 ;; esac
}

# plan_repair SLOT: compares the slot's lists `list` and `now`. It prints "added NAME" for each new
# file or folder, "read NAME" for each file to write again, and "TIME NAME" for each folder whose
# time must be set back. It fails if anything else differs, or if a name holds a line break. It
# also fails if so much was read that unpacking the archive is quicker.
plan_repair() {
    $BB awk -F '\t' -v most=$WARM_BYTES '
        FILENAME ~ /read$/ { was_read[$0]; next }
        { name = substr($0, length($1) + length($2) + 3) }
        NF < 3 { exit failed = 1 }
        FILENAME ~ /list$/ { state[name] = $1; time[name] = $2; missing++; next }
        !(name in state) { print "added " name; next }
        state[name] != $1 { exit failed = 1 }
        { missing-- }
        /^d/ && time[name] != $2 { folders[name] }
        /^f/ {
            all += size = substr($1, 3, index(substr($1, 3), " ") - 1)
            if (time[name] == $2 && !(name in was_read)) next
            print "read " name
            bytes += size
            sub(/\/[^\/]*$/, "", name)
            folders[name]
        }
        END {
            if (failed || missing || bytes > most || 2 * bytes > all) exit 1
            for (name in folders) print time[name] " " name
        }' $1/read $1/list $1/now
}

# planned SLOT WORD COMMAND...: runs a command on the names that follow WORD in the slot's plan.
planned() {
    plan=$1/plan word=$2
    shift 2
    $BB sed -n "s/^$word //p" $plan | $BB tr '\n' '\0' | $BB xargs -0 -r "$@"
}

# repair_copy SLOT: makes the slot's copy, which must be the current folder, like a fresh one.
#
# The files that steps read are written again, for two reasons. A new VM then has them in its page
# cache, as it would after unpacking. And they get other pages of memory in each boot. A program's
# speed depends a little on its pages, and that must not favour one side for a whole run.
repair_copy() {
    list_copy >$1/now || return
    [ -s $1/read ] || ! $BB cmp -s $1/list $1/now || return 0
    plan_repair $1 >$1/plan && $BB rm $1/list && planned $1 added $BB rm -rf || return
    $BB sed -n 's/^read //p' $1/plan >$1/read && $BB cpio -o -H newc <$1/read >$1/cpio &&
        planned $1 read $BB rm && $BB cpio -i -m <$1/cpio || return
    for time in $($BB sed -n 's/^\([-0-9]*\) .*/\1/p' $1/plan | $BB sort -u); do
        planned $1 $time $BB touch -d @$time || return
    done
    $BB rm $1/cpio
}

# reuse_copy ARCHIVE FOLDER: puts an earlier copy of the archive in place of the empty folder. Fails
# if there is none, and the caller must then unpack the archive there.
reuse_copy() {
    for slot in $COPIES/$1*; do
        [ -d $slot/files ] || continue
        if (cd $slot/files && repair_copy $slot) && $BB rmdir $2 && $BB mv $slot/files $2; then
            in_use="$in_use $slot:$2"
            return 0
        fi
        $BB rm -rf $slot
    done
    slot=$COPIES/$1$MARK-$((slots_made += 1))
    [ "$($BB stat -c %s "$ARCHIVES/$1")" -ge $LEAST_BYTES_TO_KEEP ] && has_exact_times &&
        $BB mkdir $slot && $BB touch $slot/read && in_use="$in_use $slot:$2"
    return 1
} >/dev/null 2>&1

# Lists each copy that is in use, unless it is still as its list says.
list_copies() {
    for copy in $in_use; do
        list=${copy%:*}/list
        [ -e $list ] || (cd ${copy#*:} && list_copy >$list) || $BB rm -f $list
    done 2>/dev/null
}

# remove_other_copies ARCHIVE...: removes the slots of all archives but these.
remove_other_copies() {
    for slot in $COPIES/*@*; do
        archive=${slot##*/}
        case " $* " in *" ${archive%@*} "*) ;; *) [ ! -e $slot ] || $BB rm -rf $slot ;; esac
    done
}

# Moves the copies into their slots. The sync makes sure that a VM which is stopped abruptly has
# recorded every change of a file's times.
keep_copies() {
    for copy in $in_use; do
        $BB mv ${copy#*:} ${copy%:*}/files
    done
    [ -z "$in_use" ] || $BB sync $COPIES
} 2>/dev/null
