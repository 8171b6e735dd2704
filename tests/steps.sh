# shellcheck shell=bash

# Runs a command, and prints the seconds that it took.
step() {
  local name=$1 start=$SECONDS
  shift
  "$@"
  echo "step $name: $((SECONDS - start)) s"
}
