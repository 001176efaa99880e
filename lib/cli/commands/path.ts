import type { Command } from 'commander';
import { preloadPath } from '../../quota/launch/library';
import { addJsonOption, type SharedOptions } from '../options';
import { printResult } from '../output';

export function define(command: Command): void {
  addJsonOption(command)
    .description('print the path of libvgpu.so, for LD_PRELOAD')
    .action((options: SharedOptions) => printResult(options, { path: preloadPath() }, ({ path }) => path));
}
