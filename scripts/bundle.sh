#!/bin/sh
# Bundles lib/cli/bundle/quick.ts with the packages that it uses. The result sits one folder down, as lib/core/paths.ts expects.
set -eu
cd "$(dirname "$0")/.."
PATH=$PWD/node_modules/.bin:$PATH
licences=$(tail -n +1 node_modules/commander/LICENSE node_modules/bindings/LICENSE.md node_modules/file-uri-to-path/LICENSE)
esbuild lib/cli/bundle/quick.ts --bundle --platform=node --target=node20 --external:zod --log-level=warning --outfile=dist/cli/quick.bundle.js \
  --footer:js="/*
$licences
*/"
