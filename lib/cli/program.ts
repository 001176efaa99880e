import { join } from 'node:path';
import { Command } from 'commander';
import { VgpuError } from '../core/errors';
import { packageRoot } from '../core/paths';
import { closeLostTerminals, reportError, writeResult } from './output';

export interface CommandModule {
  /** Gives the command, which is already named after its file, a description, options and an action. */
  define(command: Command): void;
}

const RUN_WORDS = 10_000;

type Load = (name: string) => CommandModule;

/** It words its errors as vgpu-ctl's, and throws them for `reportError`. */
export function newProgram(name: string): Command {
  return new Command(name)
    .configureOutput({ outputError: (text, write) => write(text.replace(/^error:/, 'vgpu-ctl:')) })
    .exitOverride();
}

/** Commander takes whatever follows an option as its value, so `--report --strict` would write a file of that name. */
function rejectMissingValues(command: Command): void {
  for (const option of command.options) {
    const value: unknown = command.getOptionValue(option.attributeName());
    if (typeof value === 'string' && value.startsWith('--'))
      throw new VgpuError('USAGE', `option '${option.flags}' needs a value, but is followed by ${value}`);
  }
}

async function parse(args: string[], names: string[], load: Load): Promise<void> {
  const program: Command = newProgram('vgpu-ctl')
    .description('Give a container or process tree a fixed share of an NVIDIA GPU.')
    .configureOutput({ writeOut: writeResult })
    .enablePositionalOptions()
    .hook('preAction', (_, command) => rejectMissingValues(command));

  const position: number = args.findIndex((arg) => names.includes(arg));
  if (position > 0 && /^--(json|simulate|group|ledger|pod|container|all)\b/.test(args[0] ?? '')) {
    throw new VgpuError('USAGE', `options go after the command: vgpu-ctl ${args[position]} ${args[0]} ...`);
  }
  if (args[0] === 'repro' && /^--(?!help)/.test(args[1] ?? '')) {
    throw new VgpuError('USAGE', `options go after the repro's name: vgpu-ctl repro NAME ${args[1]} ...`);
  }
  if (position !== 0) program.version(require(join(packageRoot, 'package.json')).version);
  for (const name of position === 0 ? args.slice(0, 1) : names) {
    load(name).define(program.command(name));
  }
  await program.parseAsync(args, { from: 'user' });
}

/** Runs this process's command line. Only the command that it names is loaded; for help, all are. */
export function start(names: string[], load: Load): void {
  process.on('exit', closeLostTerminals);
  // Commander can't take a hundred thousand words. Those of `run`'s command stay in the shell, and only the first matter.
  if (process.argv[2] === 'run') process.argv.splice(RUN_WORDS);
  parse(process.argv.slice(2), names, load).catch((error: unknown) => {
    process.exitCode = reportError(error);
  });
}
