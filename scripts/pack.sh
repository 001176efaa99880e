#!/bin/sh
# Prints the path of what `npm pack` makes of this working tree. The kit and the tests share one build, which is
# kept until a source changes. It is made in a copy, as packing rewrites dist/.
set -eu
cd "$(dirname "$0")/.."
kept=$PWD/cuda-shim/build/packed
mkdir -p "$kept"
exec 9>"$kept/lock"
flock 9

copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
git ls-files -z --cached --others --exclude-standard -- ':!test' |
  tar -c --null --ignore-failed-read -T - | tar -x -C "$copy"
digest=$(cd "$copy" && find . -type f -exec sha256sum {} + | sort | sha256sum | cut -c-16)

if [ ! -f "$kept/$digest.tgz" ]; then
  ln -s "$PWD/node_modules" "$copy/node_modules"
  (cd "$copy" && npm pack --loglevel=warn >&2)
  rm -f "$kept"/*.tgz
  cp "$copy"/*.tgz "$kept/partial"
  mv "$kept/partial" "$kept/$digest.tgz"
fi
echo "$kept/$digest.tgz"
