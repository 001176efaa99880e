// Stands for node:child_process in the bundles (scripts/build.sh). That module loads all of Node's streams, and Commander
// and others import it, but the bundled commands seldom start a child. The build fails if one needs more than is here.

function lazily(name: keyof typeof import('node:child_process')): (...args: unknown[]) => unknown {
  // biome-ignore lint/style/useNodejsImportProtocol: with the prefix, it would be this file again
  return (...args) => require('child_process')[name](...args);
}

export const fork = lazily('fork');
export const spawn = lazily('spawn');
export const spawnSync = lazily('spawnSync');
