#!/bin/sh
# `unpack-debian.sh FOLDER 'SUITE SECTION' PACKAGE...` unpacks Debian's packages into FOLDER, unless that exists.
# It installs nothing, and leaves the machine's own package lists alone.
set -eu
folder=$1 source=$2
shift 2
[ ! -d "$folder" ] || exit 0
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work/lists/partial" "$work/root"
# shellcheck disable=SC2016 # the field is for apt to expand
site=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | head -n 1)
echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $site $source" >"$work/sources.list"
cd "$work"
from_source() {
  apt-get --quiet -o Dir::Etc::SourceList="$work/sources.list" -o Dir::Etc::SourceParts="$work/none" \
    -o Dir::State::Lists="$work/lists" -o Dir::State::Status=/dev/null -o Dir::Cache="$work" "$@"
}
from_source update
from_source download "$@"
for package in ./*.deb; do dpkg-deb --extract "$package" root; done
mv root "$folder"
