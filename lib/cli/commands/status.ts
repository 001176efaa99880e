import type { Command } from 'commander';
import { getStatus, type Status } from '../../quota/groups';
import { addSharedOptions, type SharedOptions } from '../options';
import { note, printResult } from '../output';
import { statusText } from '../render/status';

function status(options: SharedOptions): void {
  const result: Status = getStatus(options);
  if (result.driverError) note(result.driverError);
  printResult(options, result, statusText);
  // One bad ledger among many is a line of the result; one that was asked for is a failure.
  if (result.unreadable.length > 0 && (options.group ?? options.ledger ?? options.pod ?? options.user) !== undefined)
    process.exitCode = 1;
}

export function define(command: Command): void {
  addSharedOptions(command).description("show each group's limits, use, refusals and processes").action(status);
}
