#!/bin/sh
# `kit.sh [FILE]` writes the kit, by default to vgpu-kit.tar.xz. docs/kit.md says what it is for.
set -eu
most_bytes=$((55 * 1024 * 1024))
archive=$(realpath -m -- "${1:-$(dirname "$0")/../vgpu-kit.tar.xz}")
cd "$(dirname "$0")/.."
fail() {
  echo "$*" >&2
  exit 1
}
[ "$(uname -m)" = x86_64 ] || fail "The kit is built on x86-64, as the release toolchain runs there."
command -v xz >/dev/null || fail "The kit is packed with xz. Install it (on Debian: apt-get install xz-utils)."
commit=$(git rev-parse HEAD) || fail "The kit records its commit, so build it in a git checkout."
[ -z "$(git status --porcelain)" ] || commit=$commit-modified
[ -d node_modules/vitest ] || npm ci --include=dev --ignore-scripts >&2
toolchain=$(sh scripts/toolchain.sh runtime)
released=$(sh scripts/pack.sh)

stage=$(mktemp -d)
trap 'rm -rf "$stage" "$archive.partial"' EXIT
kit=$stage/vgpu-kit
mkdir -p "$kit/runtime/bin" "$kit/runtime/lib"
install -m 755 scripts/kit-run.sh "$kit/run"
cp docs/kit.md "$kit/README.md"

# The package as it is released, the tests that need a card, and the sources and packages that those import.
tar -xzf "$released" -C "$kit" --exclude=package/prebuilds/linux-arm64
(cd "$kit/package" && npm pkg set "commit=$commit")
{
  git ls-files --cached --others --exclude-standard lib test vitest.config.mts
  npm query '.prod, #vitest, #vitest *, #fast-check, #fast-check *' |
    node -p 'JSON.parse(fs.readFileSync(0)).flatMap(({ location }) => location || []).join("\n")' |
    grep -Ev '^node_modules/(@types/.*|undici-types|tsx|.*/node_modules/.*)$'
} | tar -c --ignore-failed-read --exclude='*.map' --exclude='*.d.*ts' -T - | tar -x -C "$kit/package"

# Node, the loaders, and the libraries that each needs beside glibc.
runtime=$toolchain/runtime
carry() {
  mkdir -p "$2"
  ldd "$runtime/$1" | awk -v prefix="$runtime/" 'index($0, "=> " prefix) { print $1 }' |
    while read -r library; do cp -L "$runtime/lib/$library" "$2"; done
}
cp "$runtime/bin/node" "$kit/runtime/bin"
carry bin/node "$kit/runtime/lib"
for loader in libvulkan.so.1 libEGL.so.1; do
  carry "lib/$loader" "$kit/runtime/loaders/$loader"
  cp -L "$runtime/lib/$loader" "$kit/runtime/loaders/$loader"
done
"$toolchain/compilers/bin/x86_64-conda-linux-gnu-strip" --strip-debug "$kit/runtime/lib/libstdc++.so.6"
# These look for settings in the folder that they were installed in here. Point them at none, by a path as long.
nowhere=$(printf "%-$(printf %s "$runtime" | wc -c)s" /nonexistent | tr ' ' /)
# shellcheck disable=SC2016 # the variables are Perl's
grep -rlZF "$runtime" "$kit/runtime" |
  FROM=$runtime TO=$nowhere xargs -0r perl -0777 -pi -e 's/\Q$ENV{FROM}\E/$ENV{TO}/g'
cp -R "$runtime/licences" "$kit/licences"

tar -c -C "$stage" --owner=0 --group=0 --numeric-owner --mode=u+w,a+rX,go-w vgpu-kit | xz -1 --threads=0 >"$archive.partial"
bytes=$(stat -c %s "$archive.partial")
[ "$bytes" -le "$most_bytes" ] || fail "The kit would take $bytes bytes, and may take $most_bytes."
mv "$archive.partial" "$archive"
echo "Wrote $archive: $((bytes / 1024 / 1024)) MiB, from commit $commit."
