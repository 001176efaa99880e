import { statSync } from 'node:fs';
import { dirname } from 'node:path';
import type { Command } from 'commander';
import { safeText, shellQuote } from '../../core/text';
import { type Installation, install } from '../../quota/install';
import type { LimitEntry, LimitOptions } from '../../quota/limits/types';
import { memoryBytes } from '../../quota/limits/values';
import { addJsonOption, MEMORY_HELP, type SharedOptions } from '../options';
import { note, printResult } from '../output';

function describe({ card, memory, compute }: LimitEntry): string {
  const parts: string[] = [];
  if (memory !== null) parts.push(`memory ${memory}`);
  if (compute !== null) parts.push(`compute ${compute}%`);
  return `Limit on ${card === null ? 'each card' : `card ${card}`}: ${parts.join(', ')}`;
}

function render({ library, limits, arch, glibc }: Installation): string {
  return [
    `Installed libvgpu.so, its Vulkan layer and vgpu.conf in ${dirname(library)}`,
    ...(limits.length > 0 ? limits.map(describe) : ['vgpu.conf sets no limit, so the environment decides.']),
    `It runs on ${arch} with glibc ${glibc} or later. Move the folder as a whole, and preload the library:`,
    `  export LD_PRELOAD=${shellQuote(library)}`,
  ]
    .map(safeText)
    .join('\n');
}

/** What would keep the folder from working. `install` leaves the mode of an existing folder or file as it is. */
function* warnings({ library, conf, limits }: Installation): Generator<string> {
  if (/[\s:]/.test(library)) {
    yield 'the loader splits a path at spaces and colons; move the folder to a path with none before you use it';
  }
  const folder: string = dirname(library);
  if (!(statSync(folder).mode & 0o001)) {
    yield `other users cannot enter the folder, so they would run with no limit; run: chmod a+rx ${shellQuote(folder)}`;
  }
  if (!(statSync(conf).mode & 0o004)) {
    yield `other users cannot read vgpu.conf, so they could not use a GPU; run: chmod a+r ${shellQuote(conf)}`;
  }
  for (const { memory } of limits) {
    const bytes: number | null = memory === null ? null : memoryBytes(memory);
    if (bytes && bytes < 2 ** 20) {
      yield `no job fits in ${memory}; in vgpu.conf a bare number is bytes, so give it a unit, as in 8192MiB`;
    }
  }
}

export function define(command: Command): void {
  addJsonOption(command)
    .description('write the shim and its limits into a folder that needs no Node, for an image')
    .argument('<dir>', 'the folder; a vgpu.conf in it keeps all but the limits given here')
    .option('--memory <size>', MEMORY_HELP)
    .option('--compute <percent>', "the share of each card's time")
    .action((folder: string, options: SharedOptions & LimitOptions): void => {
      const installation: Installation = install(folder, options);
      printResult(options, installation, render);
      for (const warning of warnings(installation)) note(warning);
    });
}
