import type { Command, ParseOptionsResult } from 'commander';
import { VgpuError } from '../../core/errors';
import { parseMemory, type SetLimitOptions, setLimit } from '../../quota/limits';
import { addChangeOptions, MEMORY_HELP, type SharedOptions } from '../options';
import { printResult } from '../output';
import { changeText } from '../render/change';

function set(words: string[], options: SetLimitOptions & SharedOptions): void {
  if (words.length > 0 && options.memory !== undefined) throw new VgpuError('USAGE', 'give the memory limit only once');
  // `8 GiB` without quotes is two words.
  const memory = words.length > 0 ? words.join(' ') : options.memory;
  printResult(options, setLimit({ ...options, memory }), (change) => changeText(change, !!options.simulate, true));
}

/** Commander would call `-1g` an unknown option. */
function rejectNegativeSizes(command: Command): void {
  const parseOptions = command.parseOptions.bind(command);
  command.parseOptions = (args: string[]): ParseOptionsResult => {
    const parsed = parseOptions(args);
    const [word = ''] = parsed.unknown;
    if (/^-[\d.]/.test(word)) parseMemory(word);
    return parsed;
  };
}

export function define(command: Command): void {
  rejectNegativeSizes(command);
  command
    .description("set a group's limits, at once for its running processes")
    .usage('[size] [options]')
    .argument('[size...]', MEMORY_HELP)
    .option('--memory <size>', 'the same, spelled as for run')
    .option('--compute <percent>', "the most of each card's time that the group may take; none for no limit")
    .option('--priority <level>', 'high, normal or low: whose work goes first on a card');
  addChangeOptions(command).action(set);
}
