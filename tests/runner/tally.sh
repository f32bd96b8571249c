# shellcheck shell=bash
# Functions that run tests, and count what passed, what failed, and what was skipped and why.
#
# The counts go into the file `$tally`, so that subshells can add to them. Each line has an outcome,
# a number, a name and a reason, with tabs between them.

tally=$(mktemp)
# Only tests/gpu sets this, because the GPU tests must take turns on the card.
may_use_gpu=false

record() {
  printf '%s\t%s\t%s\t%s\n' "$1" "$2" "${3-}" "${4-}" >>"$tally"
}

# skip NAME REASON: counts a test that isn't run.
skip() {
  record skipped 1 "$1" "$2"
}

# check COMMAND...: runs a program, and counts it as one test.
check() {
  if "$@"; then record passed 1; else record failed 1 "$*"; fi
}

# Whether the machine has what the reason in an `#[ignore = "needs …"]` asks for. Any need that
# isn't named here is the job of the set-up, so its test runs, and fails if the need is missing.
needs_are_met() {
  local needs="${1%%;*} "
  [[ $needs == "needs "* ]] || return 1
  if [[ $needs == *" a GPU"[,\ ]* ]]; then
    $may_use_gpu && [[ $(nvidia-smi -L) == GPU* ]] || return 1
  fi
  if [[ $needs == *" root"[,\ ]* ]]; then
    setpriv --reuid 60001 --regid 60001 --clear-groups true || return 1
  fi
  if [[ $needs == *" namespaces"[,\ ]* ]]; then
    unshare --user --map-root-user --mount --pid --fork mount -t tmpfs trial /tmp || return 1
  fi
} 2>/dev/null

# count_rust_tests COMMAND...: runs Rust test binaries, and counts from their output. The names of
# the ignored tests that this machine can run are left in the array `runnable`.
count_rust_tests() {
  local log line status=0 passed=0 failed=0 ignored=0 named=0 failures
  log=$(mktemp)
  runnable=()
  "$@" | tee "$log" || status=$?
  while IFS= read -r line; do
    if [[ $line =~ ^test\ result:.*\ ([0-9]+)\ passed\;\ ([0-9]+)\ failed\;\ ([0-9]+)\ ignored ]]; then
      ((passed += BASH_REMATCH[1], failed += BASH_REMATCH[2], ignored += BASH_REMATCH[3], 1))
    elif [[ $line =~ test\ (.+)\ \.\.\.\ ignored(,\ (.*))?$ ]]; then
      local name=${BASH_REMATCH[1]} reason=${BASH_REMATCH[3]:-no reason is given}
      named=$((named + 1))
      if needs_are_met "$reason"; then runnable+=("$name"); else skip "$name" "$reason"; fi
    fi
  done <"$log"
  record passed "$passed"
  if ((ignored > named)); then
    record skipped $((ignored - named)) "tests that the output doesn't name" "no reason is given"
  fi
  if ((failed)); then
    failures=$(sed -n '/^failures:$/,/^test result:/s/^    \([[:alnum:]_:]*\|.* (line [0-9]*)\)$/\1/p' "$log")
    record failed "$failed" "${failures//$'\n'/, }"
  elif ((status)); then
    record failed 1 "\`${*:1:2}\` ended with status $status: a build failed, or a test crashed"
  fi
  rm "$log"
}

# run_runnable COMMAND...: runs the ignored tests that `count_rust_tests` found to be runnable.
run_runnable() {
  if ((${#runnable[@]})); then
    echo "== The ignored tests whose needs are met"
    count_rust_tests "$@" --ignored --exact "${runnable[@]}"
  fi
}

# cargo_tests CARGO_OPTION... [-- TEST_OPTION...]: `cargo test`, and then the ignored tests.
cargo_tests() {
  local options=()
  while (($#)) && [[ $1 != -- ]]; do options+=("$1") && shift; done
  count_rust_tests cargo test --locked --no-fail-fast "${options[@]}" -- "${@:2}"
  run_runnable cargo test --locked --no-fail-fast --tests "${options[@]}" --
}

# python_tests PYTHON PYTEST_OPTION...: runs pytest, and counts from its closing summary.
python_tests() {
  local log line status=0 failed=0
  log=$(mktemp)
  # Unless CI is set, pytest cuts its summary to the width of the terminal.
  CI=1 "$1" -m pytest -q -rfEspx --no-fold-skipped -p no:cacheprovider --color no "${@:2}" |
    tee "$log" | sed '/^PASSED /d' || status=$?
  while IFS= read -r line; do
    if [[ $line == "PASSED "* ]]; then
      record passed 1
    elif [[ $line =~ ^SKIPPED\ ([^ ]+)(\ -\ Skipped:\ (.*))? ]]; then
      skip "${BASH_REMATCH[1]}" "${BASH_REMATCH[3]:-no reason is given}"
    elif [[ $line =~ ^XFAIL\ ([^ ]+)\ -\ (.*) ]]; then
      skip "${BASH_REMATCH[1]}" "known to fail: ${BASH_REMATCH[2]}"
    elif [[ $line =~ ^(FAILED|ERROR)\ ([^ ]+::[^ ]+) ]]; then
      record failed $((failed = 1)) "${BASH_REMATCH[2]}"
    fi
  done <"$log"
  # Status 5 means that a filter has left no test.
  ((failed || status == 0 || status == 5)) || record failed 1 "pytest ended with status $status"
  rm "$log"
}

count_of() {
  awk -F '\t' -v outcome="$1" '$1 == outcome { sum += $2 } END { print sum + 0 }' "$tally"
}

# Prints the closing count. It fails if a test failed, or if there was no test at all.
report_tally() {
  local passed failed skipped
  passed=$(count_of passed) failed=$(count_of failed) skipped=$(count_of skipped)
  echo
  sort -t $'\t' -k 1,1r -k 4,4 -k 3,3 "$tally" | awk -F '\t' '
    $1 == "skipped" && $4 != reason { reason = $4; print "Skipped (" reason "):" }
    $1 == "skipped" { print "  " $3 }
    $1 == "failed" { print "Failed: " $3 }'
  ((passed + failed + skipped)) || echo "No test was found."
  echo "$passed passed, $failed failed, $skipped skipped"
  ((failed == 0 && passed + skipped > 0))
}
