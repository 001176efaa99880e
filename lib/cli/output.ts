import { closeSync, fstatSync } from 'node:fs';
import { isatty } from 'node:tty';
import { CommanderError } from 'commander';
import { VgpuError } from '../core/errors';
import { safeText } from '../core/text';
import { SIMULATED_NOTICE } from './render/layout';

/** Writes a line of the result to stdout. */
export function print(text: string): void {
  process.stdout.write(`${text}\n`);
}

/** Writes a line that is not the result to stderr. */
export function note(message: string): void {
  process.stderr.write(`vgpu-ctl: ${safeText(message)}\n`);
}

/** Prints a command's result: as JSON under `--json`, else as `render` words it. Under `--simulate` both say so. */
export function printResult<Result extends object>(
  options: { json?: boolean; simulate?: boolean },
  result: Result,
  render: (result: Result) => string,
): void {
  if (options.json) print(JSON.stringify({ simulated: options.simulate === true, ...result }, null, 2));
  else print(options.simulate ? `${SIMULATED_NOTICE}\n${render(result)}` : render(result));
}

/** Tells the user what went wrong, and returns the exit status: 2 for wrong usage, else 1. */
export function reportError(error: unknown): number {
  // Commander has printed its own message, or the help.
  if (error instanceof CommanderError) return error.exitCode === 0 ? 0 : 2;
  if (error instanceof VgpuError || (error instanceof Error && 'syscall' in error)) {
    for (const line of error.message.split('\n')) note(line);
    return error instanceof VgpuError && error.code === 'USAGE' ? 2 : 1;
  }
  process.stderr.write(`vgpu-ctl: internal error: ${error instanceof Error ? error.stack : String(error)}\n`);
  return 1;
}

/** At its exit Node restores each terminal that it began with, and aborts if that has gone. It skips one that is closed. */
export function closeLostTerminals(): void {
  for (const descriptor of [0, 1, 2])
    if (fstatSync(descriptor).isCharacterDevice() && !isatty(descriptor)) closeSync(descriptor);
}
