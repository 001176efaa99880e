#!/bin/sh
# Installs the release toolchain from conda-forge, if it is not there yet, and prints its folder. It holds
#   compilers/  GCC for x86-64 and aarch64, with glibc 2.28 (for the addon: Node itself needs that)
#   glibc-2.17/ glibc 2.17 for both (for all that runs inside a GPU process)
#   runtime/    with the argument `runtime`: the Node and the loaders that the kit carries, and their licences
set -eu
root=${VGPU_TOOLS:-$HOME/.cache/vgpu-ctl}/release

provide() {
  prefix=$root/$1
  shift
  [ "$(cat "$prefix/.packages" 2>/dev/null)" != "$*" ] || return 0
  if ! command -v micromamba >/dev/null; then
    echo "The release toolchain comes from conda-forge, and micromamba is not on PATH. Install micromamba, or run" >&2
    echo "'npm run build && npm pack --ignore-scripts' for a package that compiles when it is installed." >&2
    exit 1
  fi
  echo "Installing $* in $prefix" >&2
  rm -rf "$prefix"
  micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge "$@" >&2
  # conda's GCC would write its own folder into every binary as a library search path.
  find "$prefix" -path '*/lib/gcc/*' -name specs -exec sed -i 's/%{!static:-rpath [^}]*}//' {} +
  [ "${prefix##*/}" != runtime ] || keep_licences nodejs icu libuv libzlib openssl libglvnd libvulkan-loader
  echo "$*" >"$prefix/.packages"
}

# A package's licence is unpacked only into micromamba's cache, which may be cleaned.
keep_licences() {
  mkdir "$prefix/licences"
  for package; do
    record=$(echo "$prefix/conda-meta/$package"-[0-9]*.json)
    unpacked=$(node -p 'require(process.argv[1]).extracted_package_dir' "$record")
    cp -R "$unpacked/info/licenses" "$prefix/licences/$(basename "$record" .json)"
  done
  gcc=$prefix/licences/$(basename "$prefix"/conda-meta/libstdcxx-[0-9]*.json .json)-and-libgcc
  cp -R "$prefix/share/licenses/libstdc++" "$gcc"
  [ ! -f /usr/share/common-licenses/GPL-3 ] || cp /usr/share/common-licenses/GPL-3 "$gcc"
}

mkdir -p "$root"
exec 9>"$root/.lock"
flock 9
provide compilers gxx_impl_linux-64=14 gxx_impl_linux-aarch64=14 sysroot_linux-64=2.28 sysroot_linux-aarch64=2.28
provide glibc-2.17 sysroot_linux-64=2.17 sysroot_linux-aarch64=2.17
[ "${1:-}" != runtime ] || provide runtime nodejs=20 libegl=1.7 libvulkan-loader=1.4
echo "$root"
