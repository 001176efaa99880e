#!/bin/sh
# A build of release 0.1.0, from this repository's history, which test/ship/upgrade.test.ts runs beside the checkout.
set -eu
commit=08441adf705a94d050407c7a271440bc812b8795
folder=${VGPU_TOOLS:-$HOME/.cache/vgpu-ctl}/0.1.0
[ ! -e "$folder/.built" ] || exit 0

# A shallow clone lacks it.
git cat-file -e "$commit" 2>/dev/null || git fetch --quiet --depth=1 origin "$commit"
rm -rf "$folder"
mkdir -p "$folder"
git archive --output="$folder/source.tar" "$commit"
tar --extract --file="$folder/source.tar" --directory="$folder"
rm "$folder/source.tar"
sh "$folder/scripts/build.sh"
touch "$folder/.built"
