#!/bin/sh
# Runs every linter on all code, tests too.
set -eu
cd "$(dirname "$0")/.."
PATH=$PWD/node_modules/.bin:$PATH
files() { git ls-files -z --cached --others --exclude-standard -- "$@"; }

biome ci --colors=off --error-on-warnings .
knip
sh scripts/lint-includes.sh
files '*.c' '*.h' '*.cc' | xargs -0 clang-format --dry-run --Werror
files '*.c' '*.cc' | xargs -0 cppcheck --quiet --error-exitcode=1 --enable=warning,portability --inline-suppr \
  -j "$(nproc)" -I cuda-shim -I cuda-shim/src -D_GNU_SOURCE -D__x86_64__
files '*.sh' 'bin/*' '.ci/run' | xargs -0 shellcheck
