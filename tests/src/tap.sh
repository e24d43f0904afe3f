#!/bin/sh
# Usage: tap.sh DIR COMMAND...
# Runs COMMAND with its output led through the test, which finds this connection's pipes in DIR.
pipe=$1/$$
shift
mkfifo "$pipe.from" "$pipe.to"
: >"$pipe.new"
exec 3<&0
"$@" <&3 >"$pipe.from" 3<&- &
exec cat "$pipe.to" 3<&- </dev/null
