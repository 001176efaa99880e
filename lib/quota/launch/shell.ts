// From Node, through the shell of bin/vgpu-ctl, to cuda-shim/launcher. The command's words never leave the shell, and
// its environment passes through here as bytes, so neither need be UTF-8.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { VgpuError } from '../../core/errors';
import { nativeRoot, requireBuilt } from '../../core/paths';
import { shellQuote } from '../../core/text';

/** Ends the messages, and begins the shell's lines. */
const MARK = '\x01';

/** Linux takes 128 KiB in one variable. */
const PIECE_BYTES = 120_000;

/** What bin/vgpu-ctl keeps from its Node, since it is meant for the caller's own programs. */
const COMMAND_ONLY = /^(LD_PRELOAD|NODE_OPTIONS|NODE_EXTRA_CA_CERTS)=/;

/** Dash acts on a change of these, and reads past the end of one that is unset. */
const SHELL_OWN = /^(PATH|MAIL|MAILPATH|OPTIND|HISTSIZE)$/;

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

function entriesOf(pid: number): string[] {
  return readFileSync(`/proc/${pid}/environ`, 'latin1')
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

/** What the launcher does about the command's end. */
export interface Ending {
  /** For the closing line; null if there is to be none. */
  refusalFile: string | null;
  /** What to run at the end, if anything, and the ledger that it will read. */
  after: string[];
  ledger: string | null;
  /** For the launcher alone. */
  variables: Record<string, string>;
}

/** What the shell evaluates to start the command, which follows `skipped` of its arguments. */
export function execScript(caller: Caller, changes: Record<string, string>, skipped: number, ending: Ending): Buffer {
  const marked = (letter: string, entry: string): string => `${entry.length}${letter}${entry}`;
  const text: string = [
    ...caller.entries.map((entry) => {
      if (Object.hasOwn(changes, nameOf(entry))) return COMMAND_ONLY.test(entry) ? '' : marked('a', entry);
      return marked(COMMAND_ONLY.test(entry) ? 'c' : 'b', entry);
    }),
    ...Object.entries(changes).map(([name, value]) => marked('c', toBytes(`${name}=${value}`))),
  ].join('');
  const pieces: string[] = text.match(new RegExp(`.{1,${PIECE_BYTES}}`, 'gs')) ?? [];
  // A second copy of a large environment would be more than exec takes. Bash refuses to unset a few names.
  const names: string[] = caller.entries
    .map(nameOf)
    .filter((name) => /^[A-Za-z_]\w*$/.test(name) && !SHELL_OWN.test(name));
  const { refusalFile, ledger, after } = ending;
  const program: string = requireBuilt(join(nativeRoot, 'vgpu-launch'));
  const launcher: string[] = [program, refusalFile ?? '', ledger ?? '', String(after.length), ...after];
  const lines: string[] = [
    `command unset -v ${names.join(' ')} 2>/dev/null`,
    ...pieces.map((piece, position) => `export _VGPU_LAUNCH_${position}=${shellQuote(piece)}`),
    ...Object.entries(ending.variables).map(([name, value]) => `export ${name}=${shellQuote(toBytes(value))}`),
    `shift ${skipped}`,
    `exec ${launcher.map((word) => shellQuote(toBytes(word))).join(' ')} "$@"`,
  ];
  return Buffer.from(MARK + lines.join('\n'), 'latin1');
}
