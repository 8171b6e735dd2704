# shellcheck shell=bash
# Sourced with ROOT set. Runs each script in setup/, which installs what is missing and says so.

TOOLS=${TOOLS:-$ROOT/target/tools}
mkdir -p "$TOOLS"
export ROOT TOOLS
for script in "$ROOT"/tests/setup/*.sh; do
  # shellcheck source=/dev/null
  source "$script"
done
