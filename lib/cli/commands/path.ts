import type { Command } from 'commander';
import { preloadPath } from '../../quota/launch/library';
import { addJsonOption, printResult, type SharedOptions } from '..';

export function define(command: Command): void {
  addJsonOption(command)
    .description('print the path of libvgpu.so, for LD_PRELOAD')
    .action((options: SharedOptions) => printResult(options, { path: preloadPath() }, ({ path }) => path));
}
