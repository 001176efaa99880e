#!/bin/sh
# Builds a checkout: `build.sh [shim] [addon] [lib]`, or all three. Only what changed is rebuilt.
set -eu
cd "$(dirname "$0")/.."
# An installed package has no lib/, and npm and install.sh have put its tools on PATH.
[ ! -d lib ] || [ -x node_modules/.bin/tsc ] || npm ci --global=false --include=dev --ignore-scripts >&2
PATH=$PWD/node_modules/.bin:$PATH

shim() {
  cmake-js build -d cuda-shim --log-level warn --parallel "$(nproc)"
}

addon() {
  # binding.gyp lists these folders' files.
  if [ ! -f build/Makefile ] ||
    [ -n "$(find binding.gyp addon cuda-shim/src/ledger cuda-shim/src/settings cuda-shim/src/machine -prune -newer build/Makefile)" ]; then
    # Without --nodedir, node-gyp would download the headers that this Node already has.
    node-gyp configure --loglevel=error --nodedir="$(node -p 'path.resolve(process.execPath, "../..")')"
  fi
  node-gyp build --loglevel=error --jobs max
}

lib() {
  tsc || return
  # The commands that scripts call often are one file each, since Node takes longer to find their modules than they take
  # to run. A bundle carries its packages' licences. It sits one folder below dist/, as lib/core/paths.ts expects.
  licences=$(tail -n +1 node_modules/commander/LICENSE node_modules/bindings/LICENSE.md node_modules/file-uri-to-path/LICENSE) &&
    esbuild lib/cli/bundle/*.ts --bundle --platform=node --target=node20 --external:zod --log-level=warning \
      --alias:node:child_process=./lib/cli/lazy-child-process.ts \
      --outdir=dist/cli --entry-names='[name].bundle' --footer:js="$(printf '/*\n%s\n*/' "$licences")"
}

[ $# -gt 0 ] || set -- shim addon lib
[ -d dist ] || echo "Building vgpu-ctl; the first time takes about a minute." >&2
for part; do
  log=$("$part" 2>&1) || { printf '%s\n' "$log" >&2; exit 1; }
done
