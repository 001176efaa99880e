#!/bin/sh
# The shim's includes point one way: interpose -> hooks -> quota, pacing -> driver, ledger, settings -> base, abi.
set -eu
cd "$(dirname "$0")/../cuda-shim"
status=0

# `forbid HEADERS PATH...`, where HEADERS is a Perl pattern for the start of a header's path.
forbid() {
  headers=$1
  shift
  git grep --untracked -nP "^\s*#\s*include\s*[\"<](\.\./)*(src/)?($headers)" -- "$@" || return 0
  echo "The includes above go against the layers that scripts/lint-includes.sh lists." >&2
  status=1
}

forbid '(launcher|simulator|workloads)/' src
forbid 'interpose/' src ':!src/interpose'
forbid 'hooks/' src ':!src/interpose' ':!src/hooks'
forbid 'quota/(?!quota\.h)|pacing/(?!pacing\.h)|ledger/' src/interpose src/hooks
forbid '(interpose|hooks|quota|pacing|driver)/' ../addon
forbid '(quota|pacing)/' src/driver src/ledger src/machine src/settings src/base src/abi
forbid '(driver|ledger|machine|settings)/' src/base src/abi
# The simulator judges the shim, so it shares no code with it, but for the Vulkan stand-in's declarations.
forbid '(interpose|hooks|quota|pacing|driver|ledger|settings|base)/|abi/(?!vulkan\.h)' simulator
forbid 'abi/' simulator ':!simulator/vulkan'
exit "$status"
