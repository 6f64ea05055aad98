# Every command of the drill: step.sh LEDGER SECONDS [ACTION [ARGUMENT]]
# Each execution makes a note in the ledger, and ends by printing the note's name, by which its outcome is traced.
set -eu
notes=$1/$FARM_RUN_ID seconds=$2 action=${3:-} argument=${4:-}
note=$(mktemp "$notes/$FARM_RUN_ID.$FARM_STEP_ID.$FARM_ATTEMPT.$DRILL_WORKER.XXXXXXXX")
name=${note##*/}
status=0
case $action in
    append) echo "$name" >> trail ;;
    check)
        cat trail
        [ "$(cut -d. -f2 trail | tr '\n' ,)" = "$argument," ] || status=1 ;;
    fail-before) [ "$FARM_ATTEMPT" -ge "$argument" ] || status=1 ;;
    litter) (tail -f "$note" > /dev/null 2>&1 &) ;;
    wait) until [ -e "$note.go" ] || [ -e "$notes/$FARM_RUN_ID.go" ]; do sleep 0.1; done ;;
esac
[ "$seconds" = 0 ] || sleep "$seconds"
: > "$note.end"
echo "$name"
exit $status
