import { closeSync, fstatSync, type Stats, writeSync } from 'node:fs';
import { CommanderError } from 'commander';
import { trySystem, VgpuError } from '../core/errors';
import { safeText } from '../core/text';
import { SIMULATED_NOTICE } from './render/layout';

/** As a shell reports an end by SIGHUP. */
const HUNG_UP = 129;
/** The device number of /dev/null. */
const NULL_DEVICE = 0x103;

function mayBeTerminal(descriptor: number): boolean {
  const file: Stats = fstatSync(descriptor);
  return file.isCharacterDevice() && file.rdev !== NULL_DEVICE;
}

let stdout: NodeJS.WriteStream | undefined;

/** From now on, a failure to write to `process.stdout` ends the process. */
export function openStdout(): NodeJS.WriteStream {
  // It is no failure if the reader closes the pipe, as `head` does.
  stdout ??= process.stdout.on('error', (error: NodeJS.ErrnoException) => {
    if (error.code === 'EIO' && mayBeTerminal(1)) process.exit(HUNG_UP);
    process.exit(error.code === 'EPIPE' ? 0 : reportError(error));
  });
  return stdout;
}

/** Loading Node's streams takes 4 ms, so unless `process.stdout` is open, it gets only what a plain write leaves. */
export function writeResult(result: string | Buffer): void {
  const bytes: Buffer = Buffer.from(result);
  const written: number = stdout ? 0 : (trySystem(() => writeSync(1, bytes)) ?? 0);
  if (written < bytes.length) openStdout().write(bytes.subarray(written));
}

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
  if (options.json) writeResult(`${JSON.stringify({ simulated: options.simulate === true, ...result }, null, 2)}\n`);
  else writeResult(`${options.simulate ? `${SIMULATED_NOTICE}\n` : ''}${render(result)}\n`);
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
  for (const descriptor of [0, 1, 2].filter(mayBeTerminal)) {
    const { isatty }: typeof import('node:tty') = require('node:tty'); // it loads the streams too
    if (!isatty(descriptor)) closeSync(descriptor);
  }
}
