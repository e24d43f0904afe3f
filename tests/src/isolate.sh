#!/bin/sh
# Runs a command as the unprivileged user `tester`, with no network but loopback and no system-wide
# agent settings in view. Started as root of new user, network and mount namespaces.
set -eu
PATH=$PATH:/usr/sbin:/sbin
ip link set lo up
for settings in /etc/claude-code /etc/codex /etc/gemini-cli; do
    if [ -d "$settings" ]; then mount -t tmpfs tmpfs "$settings"; fi
done
users=$(mktemp)
printf '%s\n' root:x:0:0::/:/bin/sh tester:x:1000:1000::/:/bin/bash >"$users"
mount --bind "$users" /etc/passwd
rm "$users"
exec unshare --user --map-user=1000 --map-group=1000 "$@"
