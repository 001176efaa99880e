import { type Command, Option } from 'commander';
import { isSimulated } from '../core/target';
import type { GroupOptions } from '../quota/groups/types';

/** What the shared options parse to. It can be handed to the API as it is. */
export interface SharedOptions extends GroupOptions {
  json?: boolean;
}

export const MEMORY_HELP = 'the memory limit on each card: 8GiB, 50%, none or deny';

/** Parsers for options that may be given more than once. */
export const repeated = (value: string, earlier: string[] = []): string[] => [...earlier, value];
export const commaSeparated = (text: string, earlier: string[] = []): string[] => [...earlier, ...text.split(',')];

export function addJsonOption(command: Command): Command {
  return command.option('--json', 'print the result as JSON');
}

/** Where the environment already leads to the simulator, its figures must not pass for a GPU's. */
export function addSimulateOption(command: Command): Command {
  if (isSimulated(process.env)) command.setOptionValue('simulate', true);
  return command.option('--simulate', 'use the simulator in place of a GPU, with groups of its own');
}

function addLocalGroupOptions(command: Command): Command {
  return command
    .addOption(new Option('--group <name>', 'the group with this name').conflicts(['ledger', 'pod', 'user']))
    .addOption(new Option('--ledger <path>', 'the group with this ledger file').conflicts(['pod', 'user']));
}

/** `--json`, `--simulate`, and at most one of `--group`, `--ledger`, `--pod`, `--user` and `--container`. */
export function addSharedOptions(command: Command): Command {
  addLocalGroupOptions(command).option(
    '--pod <pod>',
    "on a HAMi node, a pod's container: [NAMESPACE/]NAME[:CONTAINER], or the pod's UID",
  );
  command.addOption(new Option('--user <user>', "under a vgpu.conf, all of this user's jobs").conflicts('pod'));
  const container = new Option('--container <name>', 'on its host, a running container, by its name or ID');
  command.addOption(container.conflicts(['group', 'ledger', 'pod', 'user']));
  return addSimulateOption(addJsonOption(command));
}

/** The options of `run` and `env`. A command can't be started in a pod from outside it, so there is no `--pod`. */
export function addLaunchOptions(command: Command): Command {
  command
    .option('--memory <size>', MEMORY_HELP)
    .option('--compute <percent>', "the most of each card's time that it may take")
    .option('--priority <level>', 'high, normal or low: whose work goes first on a card, and in the queue');
  return addSimulateOption(addLocalGroupOptions(command));
}

/** The options that `set-limit` and `unset-limit` have in common. */
export function addChangeOptions(command: Command): Command {
  const eachUser = new Option('--each-user', "under a vgpu.conf, each user's jobs, unless that user has a limit");
  command.option(
    '--device <card>',
    'only this card, by index or UUID; may be repeated, or a list with commas',
    commaSeparated,
  );
  return addSharedOptions(command.addOption(eachUser.conflicts(['group', 'ledger', 'pod', 'user', 'container'])));
}
