#!/bin/sh
# Bundles lib/cli/quick.ts with the packages that it uses. The result sits directly in dist/, as lib/paths.ts expects.
set -eu
cd "$(dirname "$0")/.."
PATH=$PWD/node_modules/.bin:$PATH
licences=$(tail -n +1 node_modules/commander/LICENSE node_modules/bindings/LICENSE.md node_modules/file-uri-to-path/LICENSE)
esbuild lib/cli/quick.ts --bundle --platform=node --target=node20 --external:zod --log-level=warning --outfile=dist/quick.js \
  --footer:js="/*
$licences
*/"
