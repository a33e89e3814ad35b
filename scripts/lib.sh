# SPDX-License-Identifier: Apache-2.0
# shellcheck shell=bash
# Shared by the scripts beside it.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# Paths relative to the checkout let every clone share one compiler cache.
export CCACHE_BASEDIR=$root CCACHE_NOHASHDIR=1

# install_packages GROUP... installs what is missing of those groups in packages.txt.
install_packages() {
  local group package missing=() sudo=()
  if ! command -v dpkg-query >/dev/null; then
    echo "This is not Debian: install the equivalents of scripts/packages.txt ($*) yourself." >&2
    return
  fi
  for group in "$@"; do
    while read -r package; do
      [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == *installed* &&
        $(dpkg-query -W -f '${db:Status-Status}' "$package") != not-* ]] || missing+=("$package")
    done < <(awk -v group="$group" '$1 == group { for (i = 2; i <= NF; i++) print $i }' \
      "$root/scripts/packages.txt")
  done
  ((${#missing[@]})) || return 0
  echo "Installing missing packages: ${missing[*]}" >&2
  ((EUID == 0)) || sudo=(sudo)
  "${sudo[@]}" apt-get update -qq >&2
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
}

# build_preset PRESET [TARGET...] configures and builds. Under CI, warnings are errors.
build_preset() (
  local preset=$1
  shift
  cd "$root" || exit
  cmake --preset "$preset" --log-level=WARNING ${CI:+-DPLANGATE_WERROR=ON} >/dev/null
  cmake --build --preset "$preset" --parallel "$(nproc)" ${1:+--target "$@"} >&2
)

# python_tools NAME prints the folder of a virtual environment that has ci/NAME-requirements.txt.
python_tools() {
  local tools=${XDG_CACHE_HOME:-$HOME/.cache}/plangate-ci/$1-tools list=$root/ci/$1-requirements.txt
  if ! cmp -s "$list" "$tools/requirements.txt"; then
    install_packages python
    echo "Installing $list into $tools" >&2
    /usr/bin/python3 -m venv --clear "$tools" &&
      "$tools/bin/pip" install --quiet --no-compile -r "$list" >&2 &&
      cp "$list" "$tools/requirements.txt" || return
  fi
  echo "$tools"
}
