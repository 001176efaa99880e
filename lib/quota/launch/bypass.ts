// Commands that hand their work to a process which the shim is not in.
import { readFileSync } from 'node:fs';
import { basename, join, resolve } from 'node:path';
import { cliPath, shimPath } from '../../core/paths';
import { shellQuote } from '../../core/text';

export interface Bypass {
  why: string;
  /** A command line that keeps the limit. */
  instead: string;
}

interface RunCommand {
  /** `run` and its options. */
  run: readonly string[];
  command: readonly string[];
  env: NodeJS.ProcessEnv;
  /** The variables that would give a container the same limits. */
  limits(): Record<string, string>;
}

function line(...words: readonly string[]): string {
  return words.map(shellQuote).join(' ');
}

/** Where the first word that is no option stands. `valued` matches the options whose value is the next word. */
function firstOperand(words: readonly string[], valued: RegExp): number {
  let at = 1;
  while (/^-.|^\w+=/.test(words[at] ?? '')) {
    if (words[at] === '--') return at + 1;
    at += valued.test(words[at] ?? '') ? 2 : 1;
  }
  return at;
}

function throughSudo(given: RunCommand, words: readonly string[]): Bypass | undefined {
  const at: number = firstOperand(
    words,
    /^-[A-Za-z]*[CDRTUaghprtu]$|^--(user|group|host|chdir|chroot|prompt|role|type)$/,
  );
  const rest: string[] = words.slice(at);
  const opensShell: boolean = words.some((word) => /^-\w*[is]|^--(login|shell)$/.test(word));
  if (rest.length === 0 && !opensShell) return undefined;
  if (rest.some((word) => basename(word) === 'vgpu-ctl')) return undefined;
  // Putting `run` inside sudo would not take the limit on into a container.
  if (BYPASSES.get(basename(rest[0] ?? '')) === throughContainer) {
    const bypass: Bypass | undefined = throughContainer(given, rest);
    return bypass && { ...bypass, instead: `${line(...words.slice(0, at))} ${bypass.instead}` };
  }
  // Run by root, sudo gains no rights, so the loader leaves it the shim, which mends its child's environment.
  if (process.geteuid?.() === 0) return undefined;
  const inner: string = line(cliPath, ...given.run, '--', ...(rest.length > 0 ? rest : ['bash']));
  return {
    why: `${basename(words[0] ?? '')} drops LD_PRELOAD, and another user has other groups`,
    // sudo's own PATH may not lead to node.
    instead: `${line(...words.slice(0, at))} env "PATH=$PATH" ${inner}`,
  };
}

function throughContainer({ limits }: RunCommand, words: readonly string[]): Bypass | undefined {
  const at: number = words.findIndex((word) => /^(run|create|exec|start|up)$/.test(word));
  if (at < 0 || words.some((word) => word.includes('LD_PRELOAD='))) return undefined;
  const inside = '/opt/vgpu/libvgpu.so';
  const variables = Object.entries({ LD_PRELOAD: inside, ...limits() }).flatMap((pair) => ['-e', pair.join('=')]);
  const added: string[] = ['-v', `${shimPath}:${inside}:ro`, ...variables];
  const creates: boolean = words[at] === 'run' || words[at] === 'create';
  return {
    why: `a container gets neither this environment nor the shim from ${basename(words[0] ?? '')}`,
    instead: creates
      ? line(...words.slice(0, at + 1), ...added, ...words.slice(at + 1))
      : line(words[0] ?? '', 'run', '--gpus', 'all', ...added, 'IMAGE', 'COMMAND'),
  };
}

function throughTmux({ run, env }: RunCommand, words: readonly string[]): Bypass | undefined {
  const at: number = firstOperand(words, /^-\w*[cfLST]$/);
  const options: string[] = words.slice(1, at);
  const value = (flag: string): string | undefined => {
    const position: number = options.findIndex((option) => option.startsWith(flag));
    return position < 0 ? undefined : options[position]?.slice(2) || options[position + 1];
  };
  const folder: string = join(env.TMUX_TMPDIR || '/tmp', `tmux-${process.getuid?.()}`);
  const label: string | undefined = value('-L');
  const socket: string = value('-S') ?? ((!label && env.TMUX?.split(',')[0]) || join(folder, label ?? 'default'));
  // A server that has died leaves its socket's file behind.
  const bound: string = readFileSync('/proc/net/unix', 'utf8');
  if (![socket, resolve(socket)].some((path) => bound.includes(` ${path}\n`))) return undefined;
  const others = options.filter((option, i) => !/^-[LS]/.test(option) && !/^-[LS]$/.test(options[i - 1] ?? ''));
  return {
    why: 'a tmux server is already running, and starts commands with its own environment',
    instead: line('vgpu-ctl', ...run, '--', 'tmux', '-L', `vgpu-${process.pid}`, ...others, ...words.slice(at)),
  };
}

const BYPASSES = new Map<string, (given: RunCommand, words: readonly string[]) => Bypass | undefined>([
  ['sudo', throughSudo],
  ['doas', throughSudo],
  ['docker', throughContainer],
  ['podman', throughContainer],
  ['nerdctl', throughContainer],
  ['tmux', throughTmux],
]);

/** How the command would start a process without the shim, as far as its first words tell. */
export function findBypass(given: RunCommand): Bypass | undefined {
  let words: readonly string[] = given.command;
  while (/^(env|nohup|nice|setsid|time)$/.test(basename(words[0] ?? ''))) {
    words = words.slice(firstOperand(words, /^-[nuCo]$/));
  }
  return BYPASSES.get(basename(words[0] ?? ''))?.(given, words);
}
