#!/bin/sh
# Plays a ZTest application on Zephyr's native_sim board, so that the examples need no Zephyr.
# With --broken, one of its tests fails.
tests='queue::test_empty queue::test_order timer::test_expiry timer::test_stop'
console=/dev/null broken='' verdict=SUCCESSFUL status=0 suite=''
for argument; do
    case $argument in
    -uart_stdinout) console='' ;;
    -stop_at=*) ;;
    -list) printf 'queue::%s\n' test_empty test_order && printf 'timer::%s\n' test_expiry test_stop && exit ;;
    -test=*) tests=${argument#-test=} IFS=, ;;
    --broken) broken=queue::test_order ;;
    *) echo "unknown option $argument" >&2 && exit 1 ;;
    esac
done
[ -z "$console" ] || exec >"$console"

echo '*** Booting Zephyr OS ***'
for test in $tests; do
    [ "$suite" = "${test%::*}" ] || echo "Running TESTSUITE ${test%::*}"
    suite=${test%::*} result=PASS
    echo "START - ${test#*::}"
    if [ "$test" = "$broken" ]; then
        echo '    Assertion failed at src/queue.c:12: queue_test_order: (first not equal to 1)'
        result=FAIL verdict=FAILED status=1
    fi
    echo " $result - ${test#*::} in 0.001 seconds"
done
echo "PROJECT EXECUTION $verdict"
exit $status
