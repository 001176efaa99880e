// Runs one stage in a process group of its own, and leaves nothing of it behind.
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { join, relative } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { packageRoot } from '../../core/paths';
import { endAll } from '../repro/supervise';
import type { Order, Update } from './types';
import type { Workspace } from './workspace';

export interface Oversight {
  /** The script to run it in. */
  worker: string;
  /** Cuts the stage off. */
  signal: AbortSignal;
  onUpdate(update: Update): void;
  onOutput(text: string): void;
}

const DRAIN_MS = 500;
const OUTPUT_KEPT = 2000;

export type StageEnding = { how: 'finished' | 'cut off' } | { how: 'broke'; output: string };

export async function superviseStage(workspace: Workspace, order: Order, oversight: Oversight): Promise<StageEnding> {
  const { signal, onUpdate, onOutput } = oversight;
  if (signal.aborted) return { how: 'cut off' };
  // Every descendant inherits this, so it also marks those that leave the process group.
  const TMPDIR = workspace.subfolder(order.stage);
  const worker = fork(join(workspace.packageRoot, relative(packageRoot, oversight.worker)), {
    env: { ...process.env, TMPDIR },
    stdio: ['ignore', 'pipe', 'pipe', 'ipc'],
    detached: true,
  });
  workspace.guard(worker.pid);

  let output = '';
  for (const stream of [worker.stdout, worker.stderr]) {
    stream?.setEncoding('utf8').on('data', (text: string): void => {
      output = (output + text).slice(-OUTPUT_KEPT);
      onOutput(text);
    });
  }
  // What it says while it is being ended comes of that, and is no result.
  worker.on('message', (update: Update) => signal.aborted || onUpdate(update));
  const closed = new Promise((resolve) => worker.once('close', resolve));
  worker.send(order);

  const ended = await once(worker, 'exit', { signal }).catch((error: unknown): undefined => {
    if (!signal.aborted) throw error;
  });
  await endAll(`TMPDIR=${TMPDIR}`, worker.pid, () => worker.exitCode === null && worker.signalCode === null);
  workspace.guard(undefined);
  // A process that is stuck inside the driver outlives SIGKILL, and keeps the pipes open.
  await Promise.race([closed, sleep(DRAIN_MS)]);

  if (!ended) return { how: 'cut off' };
  const [status, by] = ended;
  return status === 0 ? { how: 'finished' } : { how: 'broke', output: by ? `ended by ${by}` : output.trim() };
}
