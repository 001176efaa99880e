// The API's way into the queue. It starts the same launcher as `run` does, which tells of events on a pipe.
import { type ChildProcess, spawn as spawnChild } from 'node:child_process';
import { once } from 'node:events';
import type { Socket } from 'node:net';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { VgpuError } from '../core/errors';
import { nativeRoot, requireBuilt } from '../core/paths';
import { follow } from '../quota/launch/report';
import type { Variables } from '../quota/launch/scope';
import { cardVariables } from './placement';
import { type PreparedJob, prepareJob } from './request';
import type { JobEnd, Reservation, ReserveOptions, RunningJob, SpawnOptions } from './types';

const EVENTS_FD = 3;

/** Linux takes 128 KiB in one variable, and a character takes up to four bytes. */
const PIECES = /.{1,30000}/gsu;

/** The command's environment, as cuda-shim/launcher/launch.c takes it. */
function wrapped(env: NodeJS.ProcessEnv): Variables {
  const entries = Object.entries(env).flatMap(([name, value]) => (value === undefined ? [] : `${name}=${value}`));
  const text: string = entries.map((entry) => `${Buffer.byteLength(entry)}c${entry}`).join('');
  return Object.fromEntries((text.match(PIECES) ?? []).map((piece, position) => [`_VGPU_LAUNCH_${position}`, piece]));
}

/** Gives the indices of the job's cards once it starts. `events` gets the word of each event, to the end. */
function followQueue(child: ChildProcess, options: SpawnOptions, events: Set<string>): Promise<number[]> {
  const { signal, onWait } = options;
  const leave = (): boolean => child.kill('SIGTERM');
  signal?.addEventListener('abort', leave);
  return new Promise<number[]>((resolve, reject) => {
    let failure = new VgpuError('FAILED', "the job's launcher was ended while it waited in the queue");
    const lines = createInterface({ input: child.stdio[EVENTS_FD] as Socket });
    lines.on('line', (line) => {
      const [, event = '', text = ''] = /^(\S+) (.*)$/.exec(line) ?? [];
      events.add(event);
      if (event === 'waiting') onWait?.(text);
      if (event === 'cards' && !signal?.aborted) resolve(text.split(',').map(Number));
      if (event === 'failed' || event === 'gave-up')
        failure = new VgpuError(event === 'failed' ? 'FAILED' : 'TIMEOUT', text);
    });
    lines.on('close', () => reject(signal?.aborted ? signal.reason : failure));
  }).finally(() => signal?.removeEventListener('abort', leave));
}

async function start(
  job: PreparedJob,
  command: readonly string[],
  options: SpawnOptions,
  detached = false,
  events: Set<string> = new Set(),
): Promise<RunningJob> {
  const { cwd, stdio: given = 'inherit', signal } = options;
  const { group, notes, queueVariables } = job;
  const { report, release } = follow(job.record, options);
  const stdio = typeof given === 'string' ? [given, given, given] : [...given];
  try {
    signal?.throwIfAborted();
    const child: ChildProcess = spawnChild(requireBuilt(join(nativeRoot, 'vgpu-launch')), ['', '', '0', ...command], {
      cwd,
      detached,
      env: { ...wrapped(job.env), ...queueVariables },
      stdio: queueVariables ? [...stdio, 'pipe'] : stdio,
    });
    await once(child, 'spawn').catch((cause: NodeJS.ErrnoException) => {
      throw new VgpuError('FAILED', `cannot start a process in ${cwd ?? process.cwd()} (${cause.code})`, { cause });
    });
    const told: Promise<unknown> | undefined = queueVariables
      ? once(child.stdio[EVENTS_FD] as Socket, 'close')
      : undefined;
    const ended: Promise<JobEnd> = Promise.all([once(child, 'exit'), told]).then(([[exitCode, endSignal]]) => {
      release();
      return { exitCode, signal: endSignal, wasPreempted: events.has('preempted') };
    });
    const indices: number[] | undefined = queueVariables ? await followQueue(child, options, events) : undefined;
    const cards = job.allowed.filter(({ index }) => indices?.includes(index) ?? true);
    return { child, cards: cards.map(({ index, uuid, name }) => ({ index, uuid, name })), group, notes, report, ended };
  } catch (error) {
    release();
    throw error;
  }
}

/** As `vgpu-ctl run`. With `reserve` it waits in the queue, and resolves when the command starts. */
export async function spawn(
  command: string,
  args: readonly string[] = [],
  options: SpawnOptions = {},
): Promise<RunningJob> {
  if (typeof command !== 'string' || command === '' || !Array.isArray(args))
    throw new VgpuError(
      'USAGE',
      "give a program and an array of arguments, such as spawn('python', ['train.py'], options)",
    );
  return start(await prepareJob(options, { timeMs: Date.now(), eventsFd: EVENTS_FD }), [command, ...args], options);
}

/** Waits in the queue, and keeps the room for the processes that the caller starts with `env`. */
export async function reserve(options: ReserveOptions): Promise<Reservation> {
  if (options?.reserve === undefined) throw new VgpuError('USAGE', "give a size, such as reserve({ reserve: '6GiB' })");
  if ((options as SpawnOptions).preemptible)
    throw new VgpuError('USAGE', 'only a job that was started by spawn can be preemptible, since it must be ended');
  const job: PreparedJob = await prepareJob(options, { timeMs: Date.now(), eventsFd: EVENTS_FD });
  // It holds the room until its input closes, as it does when this process ends. Ctrl-C is for the caller to act on.
  const holding: SpawnOptions = { ...options, stdio: ['pipe', 'ignore', 'ignore'] };
  const events = new Set<string>();
  const { child, cards, group, notes, report, ended } = await start(
    job,
    ['/bin/sh', '-c', 'read -r line'],
    holding,
    true,
    events,
  );
  const handles = [child, child.stdin as Socket, child.stdio[EVENTS_FD] as Socket];
  for (const handle of handles) handle.unref();
  const placed: Variables = cardVariables(
    job.allowed.filter(({ uuid }) => cards.some((card) => card.uuid === uuid)),
    job.cards,
  );
  if (events.has('renumbered')) placed.CUDA_VISIBLE_DEVICES = cards.map(({ uuid }) => uuid).join();
  async function release(): Promise<void> {
    for (const handle of handles) handle.ref();
    child.stdin?.destroy();
    await ended;
  }
  return {
    env: { ...job.env, ...placed },
    changes: { ...job.changes, ...placed },
    cards,
    group,
    notes,
    report,
    release,
  };
}
