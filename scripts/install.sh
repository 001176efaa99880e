#!/bin/sh
# npm's install script: compiles the native parts, unless the package came with them for this machine.
set -eu
cd "$(dirname "$0")/.."

# For a git URL npm first installs in a clone, only to pack it. What is compiled there would be thrown away.
[ -z "${_PACOTE_NO_PREPARE_:-}" ] || exit 0

[ ! -d "prebuilds/linux-$(node -p process.arch)" ] || exit 0

for tool in cmake make python3 "${CC:-cc}" "${CXX:-c++}"; do
  command -v "${tool%% *}" >/dev/null || missing="${missing:+$missing, }$tool"
done
if [ -n "${missing:-}" ]; then
  echo "vgpu-ctl: this copy has no prebuilt binaries, and compiling them needs: $missing." >&2
  echo "Install those (on Debian: apt-get install cmake g++ make python3), or use a released package." >&2
  exit 1
fi

# An installed package has only what it needs to run, so the build's own packages come and go here.
if [ ! -d lib ]; then
  tools=$PWD/.build-tools
  trap 'rm -rf "$tools"' EXIT
  wanted() { node -p "'$1@' + require('./package.json').devDependencies['$1']"; }
  mkdir -p "$tools"
  npm install --prefix "$tools" --global=false --ignore-scripts --no-audit --loglevel=error \
    "$(wanted cmake-js)" "$(wanted node-addon-api)" >&2
  export PATH="$tools/node_modules/.bin:$PATH" NODE_PATH="$tools/node_modules"
fi
sh scripts/build.sh shim addon
