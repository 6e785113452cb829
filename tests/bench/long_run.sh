#!/bin/sh
# In a guest: long_run.sh SECONDS. Forks in short-lived cgroups, under two rotating recorders.
# A line every 5 s: seconds, forks, and for each recorder its KiB of memory and of files.
set -e
mkdir /tmp/cgroup /tmp/sampled /tmp/whole
mount -t cgroup2 none /tmp/cgroup
echo +memory >/tmp/cgroup/cgroup.subtree_control

options='-q -a -g --keep 3 --objects symbols'
# shellcheck disable=SC2086
kmem-archive record $options --rotate 3M --sample 64 -o /tmp/sampled/r.kmem &
sampled=$!
# shellcheck disable=SC2086
kmem-archive record $options --rotate 8M --backend perf -o /tmp/whole/r.kmem &
whole=$!

round=0
while :; do
	job=/tmp/cgroup/job$((round += 1))
	mkdir "$job"
	sh -c "echo \$\$ >$job/cgroup.procs; ls /bin | head -n 40 | xargs -n 1 /bin/basename" >/dev/null
	rmdir "$job"
done &
load=$!

figure() { awk -v name="$1" '$1 == name { print $2 }' "$2"; }
use_of() { echo "$(figure RssAnon: "/proc/$1/status") $(du -sk "$2" | cut -f 1)"; }
start=$(date +%s) passed=0
while [ "$passed" -lt "$1" ]; do
	sleep 5
	passed=$(($(date +%s) - start))
	echo "$passed $(figure processes /proc/stat) $(use_of $sampled /tmp/sampled)" \
		"$(use_of $whole /tmp/whole)"
done
kill $load $sampled $whole
wait $sampled $whole
