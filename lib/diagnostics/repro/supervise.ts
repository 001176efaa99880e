import { spawn } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { closeSync, fstatSync, openSync, readdirSync, readFileSync } from 'node:fs';
import { createInterface } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';
import { VgpuError } from '../../core/errors';
import type { Command } from '../../harness/peers';

export interface SuperviseOptions {
  /** The file that gets its output. */
  log: string;
  /** Takes stdout in place of the log. */
  onLine?: (line: string) => void;
  onStart?: (pid: number) => void;
  /** It has hung if it runs for longer than this, */
  timeoutMs?: number;
  /** or writes nothing for this long. With `onLine`, only stdout counts. */
  silenceMs?: number;
  /** Called before a command that has hung is ended, with the size of its log so far. */
  onHang?: (logBytes: number) => void;
  /** Ends the command, and rejects with the signal's reason. */
  signal?: AbortSignal;
}

export interface Ending {
  /** Both are null after a hang. */
  status: number | null;
  signal: NodeJS.Signals | null;
  hung: boolean;
  seconds: number;
}

const POLL_MS = 100;
const GRACE_MS = 3000;

/** Finds the command's descendants even in other sessions, where torchrun puts its ranks. */
function processesWith(mark: string): number[] {
  return readdirSync('/proc')
    .filter((name) => /^\d+$/.test(name))
    .map(Number)
    .filter((pid) => {
      try {
        return readFileSync(`/proc/${pid}/environ`).includes(mark);
      } catch {
        return false; // another user's, or gone
      }
    });
}

function send(pids: readonly number[], signal: NodeJS.Signals): void {
  for (const pid of pids) {
    try {
      process.kill(pid, signal);
    } catch {
      // It has gone by itself.
    }
  }
}

/** Ends a process group, and every process with `mark` in its environment, so that none is left to hold memory. */
export async function endAll(mark: string, leader?: number, isRunning = (): boolean => false): Promise<void> {
  let left = processesWith(mark);
  for (const signal of ['SIGTERM', 'SIGKILL'] as const) {
    send(leader ? [-leader, ...left] : left, signal);
    for (const until = performance.now() + GRACE_MS; (left.length > 0 || isRunning()) && performance.now() < until; ) {
      await sleep(10);
      left = processesWith(mark);
    }
  }
}

/** Runs a command to its end, whatever that is. It gets no input and no terminal. */
export async function supervise({ file, args, env }: Command, options: SuperviseOptions): Promise<Ending> {
  const { onLine, timeoutMs = Infinity, silenceMs = Infinity, signal } = options;
  signal?.throwIfAborted();
  const mark = randomUUID();
  const log = openSync(options.log, 'a');
  try {
    const started = performance.now();
    const child = spawn(file, args, {
      // Named by the mark itself, so that a run inside a run carries both.
      env: { ...env, [`VGPU_REPRO_${mark.slice(0, 8)}`]: mark },
      stdio: ['ignore', onLine ? 'pipe' : log, log],
      detached: true,
    });
    await once(child, 'spawn').catch((cause: NodeJS.ErrnoException) => {
      const why = cause.code === 'ENOENT' ? 'there is no such command' : `it can't be started (${cause.code})`;
      throw new VgpuError('USAGE', `${file}: ${why}. Check its path, and that it is executable.`, { cause });
    });

    const leader = child.pid as number;
    options.onStart?.(leader);

    let heard = started;
    let logBytes = 0;
    const lines = child.stdout && createInterface({ input: child.stdout });
    const drained = lines && once(lines, 'close');
    lines?.on('line', (line: string): void => {
      heard = performance.now();
      onLine?.(line);
    });

    const ending = await new Promise<Ending>((resolve): void => {
      const finish = (end: Omit<Ending, 'seconds'>): void => {
        clearInterval(watch);
        resolve({ ...end, seconds: Math.round(performance.now() - started) / 1000 });
      };
      const watch = setInterval((): void => {
        const now = performance.now();
        const size = onLine ? 0 : fstatSync(log).size;
        if (size !== logBytes) [logBytes, heard] = [size, now];
        if (now - started > timeoutMs || now - heard > silenceMs || signal?.aborted) {
          options.onHang?.(size);
          finish({ status: null, signal: null, hung: true });
        }
      }, POLL_MS);
      child.once('exit', (status, by): void => finish({ status, signal: by, hung: false }));
    });

    await endAll(mark, leader, () => child.exitCode === null && child.signalCode === null);
    // A process that is stuck inside the driver outlives SIGKILL, and must not hold us.
    await Promise.race([drained, sleep(GRACE_MS, undefined, { ref: false })]);
    child.stdout?.destroy();
    child.unref();
    signal?.throwIfAborted();
    return ending;
  } finally {
    closeSync(log);
  }
}

/** Such as `was ended by SIGSEGV`. */
export function describeEnding({ status, signal, hung, seconds }: Ending): string {
  if (hung) return `hung, and was stopped after ${Math.round(seconds)} s`;
  return signal ? `was ended by ${signal}` : `exited with status ${status}`;
}
