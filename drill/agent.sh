#!/usr/bin/env bash
# The drill's agent, a wrapper with no model: agent.sh --relayflows-adapter-v1 LEDGER PORT SECONDS
# And its gate:                               agent.sh gate LEDGER PORT
# As step.sh does, it adds its note's name to the file `trail`, and gives that name as its result.
set -eu
[ "$1" != auth ] || exit 0

tell_witness() {
    exec 3<> "/dev/tcp/127.0.0.1/$port"
    echo "$*" >&3
    read -r answer <&3
    exec 3<&-
}

if [ "$1" != gate ]; then
    echo relayflows-agent-cli-v1
    read -r _ || exit 0
    echo relayflows-agent-cli-v1-execute
fi
ledger=$2 port=$3
if [ -e "$ledger" ]; then
    echo "the ledger can be seen, so this is no sandbox" >&2
    exit 1
fi
if [ "$1" = gate ]; then
    tell_witness gate "$(tail -n 1 trail)"
    exit
fi

tell_witness begin "$FARM_RUN_ID" "$FARM_STEP_ID" "$FARM_ATTEMPT" "$DRILL_WORKER" "$(date +%s%3N)"
name=$answer
echo "$name" >> trail
sleep "$4"
tell_witness end "$name"

case ${RELAY_FLOW_NODE:-} in
    "") echo "$name" && exit ;;
    implement) status=success next=review ;;
    review) status=success next=end ;;
esac
# Every other ticket is sent back once.
if [ $next = end ] && ((${RELAY_FLOW_TICKET##*-} % 2)) && [ "$(grep -c '\.review\.' trail)" = 1 ]; then
    status=failure next=implement
fi
printf '%s\n' "STATUS: $status" "NEXT STEP: $next" "COMPLETED: $name"
[ "$next" = end ] && todo=None || todo="Go on from $name"
echo "REQUIRED ACTIONS: $todo"
printf '%s: None\n' COMMITS "NOT COMPLETED" "ISSUES DISCOVERED" VERIFICATION NOTES \
    "REASON FOR NEXT STEP" "RELEVANT CONTEXT" "EXPECTED RESULT"
