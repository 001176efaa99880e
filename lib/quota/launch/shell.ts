// From Node, through the shell of bin/vgpu-ctl, to cuda-shim/launcher. The command's words never leave the shell, and
// its environment passes through here as bytes, so neither need be UTF-8.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { VgpuError } from '../../core/errors';
import { nativeRoot, requireBuilt } from '../../core/paths';
import { shellQuote } from '../../core/text';

/** Ends the messages, and begins the shell's lines. */
const MARK = '\x01';

/** A longer variable is not copied, lest the environment outgrow what exec allows. */
const COPIED_BYTES = 4096;

export interface Caller {
  /** The shell's, and so the command's. */
  pid: number;
  /** As the shell was given it, one character to a byte. A shell adds some variables and drops others. */
  entries: string[];
  env: NodeJS.ProcessEnv;
}

function toBytes(text: string): string {
  return Buffer.from(text).toString('latin1');
}

function entriesOf(process: number | 'self'): string[] {
  return readFileSync(`/proc/${process}/environ`, 'latin1')
    .split('\0')
    .filter((entry) => entry.includes('='));
}

function nameOf(entry: string): string {
  return entry.slice(0, entry.indexOf('='));
}

export function readCaller(): Caller {
  const pid: number = Number(process.env.VGPU_SHELL);
  if (!pid) throw new VgpuError('USAGE', "start 'run' through bin/vgpu-ctl, not through node");
  const entries: string[] = entriesOf(pid);
  // Of two entries with one name, getenv finds the first.
  const pairs = entries
    .toReversed()
    .map((entry) => [nameOf(entry), Buffer.from(entry.slice(entry.indexOf('=') + 1), 'latin1').toString()]);
  return { pid, entries, env: Object.fromEntries(pairs) };
}

/** What the shell evaluates to start the command, which follows `skipped` of its arguments. `after` runs at its end. */
export function execScript(caller: Caller, changes: Record<string, string>, skipped: number, after: string[]): Buffer {
  const entries: string[] = [
    ...caller.entries.filter((entry) => !Object.hasOwn(changes, nameOf(entry))),
    ...Object.entries(changes).map(([name, value]) => toBytes(`${name}=${value}`)),
  ];
  const passedOn = new Set<string>(entriesOf('self'));
  const carried = entries.map((entry) => (entry.length > COPIED_BYTES && passedOn.has(entry) ? nameOf(entry) : entry));
  const launcher: string[] = [requireBuilt(join(nativeRoot, 'vgpu-launch')), String(after.length), ...after];
  const lines: string[] = [
    ...carried.map((entry, position) => `export _VGPU_LAUNCH_${position}=${shellQuote(entry)}`),
    `shift ${skipped}`,
    `exec ${launcher.map((word) => shellQuote(toBytes(word))).join(' ')} "$@"`,
  ];
  return Buffer.from(MARK + lines.join('\n'), 'latin1');
}
