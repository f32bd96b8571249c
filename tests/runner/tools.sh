# shellcheck shell=bash
# Functions that fetch a tool unless the machine has it, and put it on the PATH. Only apt needs
# root. Everything else goes into the user's cache folder, and no system service is started.

runner=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/highwater

has_program() {
  command -v "$1" >/dev/null
}

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

apt_update() {
  if ! has_program apt-get; then
    echo "Install $* yourself: the tests can fetch system packages only on Debian and Ubuntu." >&2
    return 1
  fi
  [[ -v apt_is_updated ]] || as_root apt-get update -qq
  apt_is_updated=1
}

apt_install() {
  apt_update "$@"
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@"
}

# use_program PROGRAM PACKAGE...: installs the system packages if PROGRAM is missing.
use_program() {
  has_program "$1" || apt_install "${@:2}"
}

# fetch_once NAME PINS COMMAND...: runs COMMAND to fill the folder `$fetched`, unless an earlier run
# did. The folder is named for the text PINS, so a changed pin fetches afresh.
fetch_once() {
  local digest lock
  digest=$(sha256sum <<<"$2")
  fetched=$cache/$1-${digest:0:12}
  mkdir -p "$cache"
  exec {lock}>"$fetched.lock"
  flock "$lock"
  if [[ ! -e $fetched/complete ]]; then
    echo "Fetching tools into $fetched" >&2
    rm -rf "$fetched"
    mkdir "$fetched"
    "${@:3}"
    touch "$fetched/complete"
  fi
  exec {lock}>&-
}

use_python() {
  python3 -c 'import ensurepip' 2>/dev/null || apt_install python3 python3-venv ca-certificates
}

fill_python_environment() {
  python3 -m venv "$fetched"
  "$fetched/bin/pip" install --quiet --disable-pip-version-check "$@"
}

# fetch_python_packages FILE: makes a virtual environment in `$fetched` from a requirements file.
fetch_python_packages() {
  use_python
  fetch_once python "$(python3 -V && cat "$1")" fill_python_environment --requirement "$1"
}

# use_python_packages FILE: as above, and puts the environment on the PATH.
use_python_packages() {
  fetch_python_packages "$1"
  PATH=$fetched/bin:$PATH
}

fill_conda_environment() {
  "$1" "$runner/conda.py" "$fetched" "${@:2}"
}

# use_conda_packages NAME=VERSION...: installs conda-forge's packages into `$fetched`.
use_conda_packages() {
  fetch_python_packages "$runner/requirements.txt"
  fetch_once conda "$*" fill_conda_environment "$fetched/bin/python" "$@"
  PATH=$fetched/bin:$PATH
}

use_rust() {
  if ! has_program cargo; then
    echo "cargo is missing: install Rust 1.95 or later." >&2
    return 1
  fi
  use_program cc gcc libc6-dev
}

# Debian 12 and Ubuntu 24.04 have Node.js 18, which is too old.
use_node() {
  if ! has_program npm || ! node -e 'process.exit(+(parseInt(process.versions.node) < 20))'; then
    use_conda_packages nodejs=22
  fi
}

# The package is only unpacked, because installing it would start a server on every interface.
unpack_prometheus() (
  apt_update prometheus
  cd "$fetched" || return
  apt-get download -qq prometheus
  # From Debian 13 on, promtool is a package of its own.
  if apt-cache show promtool 2>/dev/null | grep ^Version >/dev/null; then
    apt-get download -qq promtool
  fi
  for package in *.deb; do dpkg -x "$package" .; done
)

use_prometheus() {
  if ! has_program prometheus || ! has_program promtool; then
    fetch_once prometheus "$(</etc/os-release)" unpack_prometheus
    PATH=$fetched/usr/bin:$PATH
  fi
}

fill_with_playwrights_chromium() {
  fill_python_environment playwright==1.65.2
  PLAYWRIGHT_BROWSERS_PATH=$fetched "$fetched/bin/playwright" install --with-deps --no-shell chromium
  mkdir "$fetched/browser"
  ln -s "$(realpath -e "$fetched"/chromium-*/*/chrome)" "$fetched/browser/chromium"
}

# Ubuntu has Chromium only as a snap, which doesn't run in a container and can't see /tmp.
use_chromium() {
  if grep -qx ID=ubuntu /etc/os-release && [[ $(command -v chromium) =~ ^(/snap/.*)?$ ]]; then
    use_python
    fetch_once chromium playwright==1.65.2 fill_with_playwrights_chromium
    PATH=$fetched/browser:$PATH
  fi
  use_program chromium chromium fonts-dejavu-core
}
