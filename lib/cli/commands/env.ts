import type { Command } from 'commander';
import { shellQuote } from '../../core/text';
import { type EnvironmentOptions, launchEnvironment } from '../../quota/launch';
import { addJsonOption, addLaunchOptions, type SharedOptions } from '../options';
import { note, print, printResult } from '../output';

function env(options: EnvironmentOptions & SharedOptions & { plain?: boolean }): void {
  const { changes, group, notes } = launchEnvironment(options);
  for (const text of notes) note(text);
  if (options.json) {
    printResult(options, { group, variables: changes }, String);
    return;
  }
  if (options.simulate) note('simulated GPU: with these variables, programs will not see a real card.');
  for (const [name, value] of Object.entries(changes)) {
    print(options.plain ? `${name}=${value}` : `export ${name}=${shellQuote(value)}`);
  }
}

export function define(command: Command): void {
  addJsonOption(addLaunchOptions(command))
    .description('print the variables that put a shell under the shim: eval "$(vgpu-ctl env)"')
    .option('--plain', 'print unquoted NAME=VALUE lines, as for $GITHUB_ENV')
    .action(env);
}
