import { type Command, Option } from 'commander';
import { getStatus, type Status } from '../../quota/groups';
import { picksGroup } from '../../quota/groups/locate';
import { addSharedOptions, type SharedOptions } from '../options';
import { note, printResult } from '../output';
import { machineText } from '../render/machine';
import { statusText } from '../render/status';

function status(options: SharedOptions): void {
  const result: Status = getStatus(options);
  if (result.driverError) note(result.driverError);
  printResult(options, result, statusText);
  // One bad ledger among many is a line of the result; one that was asked for is a failure.
  if (result.unreadable.length > 0 && picksGroup(options)) process.exitCode = 1;
}

async function statusOfAll(options: SharedOptions): Promise<void> {
  const { getMachine } = await import('../../monitor/machine');
  const result = await getMachine(options);
  if (result.driverError) note(result.driverError);
  printResult(options, result, machineText);
}

export function define(command: Command): void {
  const all = new Option(
    '--all',
    "the whole machine: every user's groups, reserves, the queue, and all else on the cards",
  );
  addSharedOptions(command.addOption(all.conflicts(['group', 'ledger', 'pod', 'user', 'container'])))
    .description("show each group's limits, use, refusals and processes")
    .action((options: SharedOptions & { all?: boolean }) => (options.all ? statusOfAll(options) : status(options)));
}
