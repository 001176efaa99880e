import type { Command } from 'commander';
import { addSharedOptions } from '../options';
import { printResult } from '../output';
import { showLive } from '../top/live';
import { sampleOnce } from '../top/sample';
import { renderOnce } from '../top/view';
import { addStateOption, type WatchFlags } from '../watch';

async function run(flags: WatchFlags & { once?: boolean }): Promise<void> {
  const live = process.stdout.isTTY && process.env.TERM !== 'dumb' && !flags.once && !flags.json;
  if (live) return showLive(flags);
  printResult(flags, await sampleOnce(flags), (sample) => renderOnce(sample, flags.simulate));
}

export function define(command: Command): void {
  command
    .description("show everyone's use of each card, the reserves and the queue, live")
    .option('--once', 'print once and exit, as when the output is not a terminal');
  addSharedOptions(addStateOption(command)).action(run);
}
