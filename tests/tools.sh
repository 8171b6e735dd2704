# shellcheck shell=bash
# Sourced with TOOLS set.

# Puts a program on PATH, installing a conda-forge package for it if it is missing.
need() {
  local program=$1 package=${2:-$1}
  PATH="$PATH:$TOOLS/$program/bin"
  command -v "$program" >/dev/null && return
  echo "Installing $package from conda-forge in $TOOLS/$program"
  micromamba create --quiet --yes --prefix "$TOOLS/$program" --channel conda-forge "$package"
}
