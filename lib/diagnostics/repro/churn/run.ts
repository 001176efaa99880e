// Many processes and threads allocate and free under one tight limit, while some are killed and stopped.
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { VgpuError } from '../../../core/errors';
import { shimPath, workloadPath } from '../../../core/paths';
import { formatSize } from '../../../core/text';
import { managedRoom } from '../../../harness/bed';
import { type Command, identifyShim, shimGroup } from '../../../harness/peers';
import { requireBuilt } from '../../../quota/launch/library';
import { checkWhole, timeoutMs } from '../checks';
import { unshimmed } from '../stage';
import { Judge } from './judge';
import { type CardPlan, Crew, mostAskedBytes, PAGE, type Plan } from './rounds';
import { ALLOCATORS, type Allocator, type ChurnFailure, type ChurnOptions, type ChurnResult } from './types';
import { Finding, Worker } from './worker';

export * from './types';

type Settings = Required<Omit<ChurnOptions, 'roomBytes' | 'signal' | 'onProgress'>> & ChurnOptions;

function withDefaults(options: ChurnOptions): Settings {
  const { allocators = ALLOCATORS, seconds = 10, roomBytes } = options;
  const unknown = allocators.find((name) => !ALLOCATORS.includes(name));
  if (unknown !== undefined || !allocators.length)
    throw new VgpuError('USAGE', `'${unknown ?? ''}' is not an allocator: choose from ${ALLOCATORS.join(', ')}`);
  if (!(seconds >= 0 && seconds < Number.POSITIVE_INFINITY))
    throw new VgpuError('USAGE', `seconds must be a number from 0 up, not ${seconds}`);
  if (roomBytes !== undefined) checkWhole('roomBytes', roomBytes, PAGE, 2 ** 44);
  return {
    ...options,
    env: options.env ?? process.env,
    seed: checkWhole('seed', options.seed ?? 1, 0, 2 ** 32 - 1),
    processes: checkWhole('processes', options.processes ?? 8, 1, 1024),
    threads: checkWhole('threads', options.threads ?? 4, 1, 64),
    device: checkWhole('device', options.device ?? 0, 0, 255),
    seconds,
    allocators,
    spread: options.spread ?? false,
    disturb: options.disturb ?? true,
    shim: options.shim ?? requireBuilt(shimPath),
    program: options.program ?? requireBuilt(workloadPath('churn')),
    timeoutSeconds: options.timeoutSeconds ?? 60,
  };
}

/** What one process takes from a card with no shim, once it has started. */
async function measureContext(command: Command, judge: Judge, index: number, patienceMs: number): Promise<number> {
  const worker = new Worker(command, patienceMs);
  judge.follow(worker.pid);
  let bytes: number;
  try {
    const { result } = await worker.started();
    if (result) throw new Error(`error ${result}`);
    await worker.ask('drop');
    bytes = await judge.held(index);
  } catch (cause) {
    throw new VgpuError('FAILED', `card ${index} gives no context, even without a shim (${(cause as Error).message})`);
  } finally {
    await worker.kill();
  }
  // A real driver takes a moment to get the memory back.
  for (let waits = 0; waits < 100 && (await judge.held(index)) > bytes / 2; waits++) await sleep(50);
  return bytes;
}

async function makePlan(settings: Settings, judge: Judge, folder: string): Promise<Plan> {
  const { processes, threads, device, env, program } = settings;
  const library = identifyShim(settings.shim);
  const patienceMs = timeoutMs(settings.timeoutSeconds);
  const count = await judge.count();
  if (device >= count) throw new VgpuError('NO_DEVICE', `there is no card ${device}: choose from 0 to ${count - 1}`);
  const used = settings.spread ? Math.min(count, processes) : 1;
  const each = Math.ceil(processes / used);
  const roomBytes = settings.roomBytes ?? Math.max(each * threads * 4 * PAGE, 256 * PAGE);
  const args = (seed: number, allocators: readonly Allocator[]): string[] => [`${seed}`, `${threads}`, ...allocators];

  const found: { index: number; uuid: string; freeBytes: number }[] = [];
  let contextBytes = 0;
  for (let index = device; found.length < used; index = (index + 1) % count) {
    const card = { index, ...(await judge.adopt(index)) };
    const bare = {
      file: program,
      args: args(0, ['linear']),
      env: { ...unshimmed(env), CUDA_VISIBLE_DEVICES: card.uuid },
    };
    contextBytes = Math.max(contextBytes, await measureContext(bare, judge, index, patienceMs));
    found.push(card);
  }

  const limitBytes = Math.ceil((each * contextBytes + roomBytes) / PAGE) * PAGE;
  const small = found.find((card) => card.freeBytes < limitBytes);
  if (small) {
    const sizes = `need ${formatSize(limitBytes)}, but card ${small.index} has ${formatSize(small.freeBytes)} free`;
    throw new VgpuError('FAILED', `${each} processes and their room ${sizes}. Use fewer processes, or less room.`);
  }
  const neededBytes = mostAskedBytes(roomBytes, each * threads);
  const fits = found.every(({ freeBytes }) => neededBytes <= managedRoom(freeBytes, each * contextBytes));
  const allocators = settings.allocators.filter((name) => name !== 'managed' || fits || judge.machine);
  if (!allocators.length) {
    const needed = `${formatSize(neededBytes)} of managed memory`;
    throw new VgpuError('FAILED', `${needed} could overfill the card and hang it. Use fewer threads, or less room.`);
  }
  const slackBytes = judge.exact ? 0 : Math.ceil(limitBytes / 100) + each * 4 * PAGE;
  const cards = found.map(({ index, uuid }): CardPlan => ({ index, uuid, limitBytes, slackBytes, mostHeldBytes: 0 }));
  const group = shimGroup(library, { folder, uuids: cards.map(({ uuid }) => uuid), memoryBytes: limitBytes });
  return {
    seed: settings.seed,
    disturb: settings.disturb,
    threads,
    allocators,
    roomBytes,
    timeoutMs: patienceMs,
    places: Array.from({ length: processes }, (_, rank) => cards[rank % used] as CardPlan),
    command: (card: CardPlan, seed: number): Command =>
      group.command([program, ...args(seed, allocators)], { ...env, CUDA_VISIBLE_DEVICES: card.uuid }),
  };
}

async function play(crew: Crew, { seconds, onProgress }: Settings, played: { rounds: number }): Promise<void> {
  await crew.muster();
  const start = performance.now();
  for (let fraction = 0; fraction < 1; played.rounds++) {
    const kind = played.rounds % 3;
    await (kind === 1 ? crew.shareOut() : crew.overAsk(kind ? 'scramble' : 'pages'));
    fraction = Math.min(1, (played.rounds + 1) / 3, (performance.now() - start + 1) / (seconds * 1000));
    onProgress?.(fraction);
  }
  await crew.disband();
}

async function judged(settings: Settings, plan: Plan, judge: Judge): Promise<ChurnResult> {
  const { seed, processes, threads, signal } = settings;
  const crew = new Crew(plan, judge);
  const played = { rounds: 0 };
  const failures: ChurnFailure[] = [];
  const abort = (): Promise<void> => crew.close();
  signal?.throwIfAborted();
  signal?.addEventListener('abort', abort);
  try {
    await play(crew, settings, played);
  } catch (error) {
    signal?.throwIfAborted();
    if (!(error instanceof Finding)) throw error;
    failures.push(error.failure);
  } finally {
    signal?.removeEventListener('abort', abort);
    await crew.close();
  }
  const total = (count: 'granted' | 'refused'): number => crew.workers.reduce((sum, { last }) => sum + last[count], 0);
  return {
    passed: !failures.length,
    failures,
    seed,
    processes,
    threads,
    allocators: plan.allocators,
    ...played,
    granted: total('granted'),
    refused: total('refused'),
    kills: crew.kills,
    stops: crew.stops,
    cards: crew.cards.map(({ uuid, limitBytes, mostHeldBytes }) => ({ uuid, limitBytes, mostHeldBytes })),
  };
}

/** Judges by the driver's figures. Where those are of the whole card, nothing else may allocate on it meanwhile. */
export async function runChurn(options: ChurnOptions = {}): Promise<ChurnResult> {
  const settings = withDefaults(options);
  const folder = mkdtempSync(join(tmpdir(), 'vgpu-churn-'));
  const judge = new Judge(unshimmed(settings.env));
  try {
    return await judged(settings, await makePlan(settings, judge, folder), judge);
  } finally {
    await judge.close();
    rmSync(folder, { recursive: true, force: true });
  }
}
