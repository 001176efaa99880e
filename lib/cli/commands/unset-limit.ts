import type { Command } from 'commander';
import { type UnsetLimitOptions, unsetLimit } from '../../quota/limits';
import { addChangeOptions, type SharedOptions } from '../options';
import { printResult } from '../output';
import { changeText } from '../render/change';

export function define(command: Command): void {
  addChangeOptions(command)
    .description('undo set-limit; any limit from vgpu.conf or the environment applies again')
    .action((options: UnsetLimitOptions & SharedOptions) =>
      printResult(options, unsetLimit(options), (change) => changeText(change, !!options.simulate, false)),
    );
}
