import { type Command, Option } from 'commander';
import { checkHealth, clearFault, pauseHealth, watchHealth } from '../../monitor/health';
import { addJsonOption, addSimulateOption } from '../options';
import { note, printResult } from '../output';
import { renderHealth, renderPause } from '../render/health';
import { addStateOption, changePrinter, stopOnSignal, type WatchFlags } from '../watch';

interface Flags extends WatchFlags {
  once?: boolean;
  clear?: string;
  pause?: string;
}

async function run(flags: Flags): Promise<void> {
  if (flags.clear !== undefined) {
    const cleared = await clearFault(flags.clear, flags);
    const nothing = `Nothing to clear: no fault or missing card is on record for ${flags.clear}.`;
    printResult(flags, { cleared }, () => (cleared.length ? `Cleared ${cleared.join(', ')}.` : nothing));
  } else if (flags.pause !== undefined) {
    printResult(flags, await pauseHealth(flags.pause, flags), renderPause);
  } else if (flags.once) {
    const status = await checkHealth({ ...flags, onWarning: note });
    printResult(flags, status, renderHealth);
    if (!status.ok) process.exitCode = 1;
  } else {
    stopOnSignal(await watchHealth({ ...flags, onChange: changePrinter(flags) }));
  }
}

export function define(command: Command): void {
  command
    .description("watch the cards for Xid and ECC events, and print each change of a card's health")
    .option('--once', 'print the state now; exit with 1 unless the cards are fit for use')
    .addOption(
      new Option('--clear <card>', 'say that a card (index, UUID or all) was reset or removed').conflicts('once'),
    )
    .addOption(
      new Option('--pause <time>', 'have the watchers let go of the cards for a time such as 5m; 0 ends it').conflicts([
        'once',
        'clear',
      ]),
    );
  addSimulateOption(addJsonOption(addStateOption(command))).action(run);
}
