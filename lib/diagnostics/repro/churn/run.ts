// Many processes and threads allocate and free under one tight limit, while some are killed and stopped.
import { VgpuError } from '../../../core/errors';
import { requireBuilt, shimPath, simulatorDir, workloadPath } from '../../../core/paths';
import { formatSize } from '../../../core/text';
import { cleanEnvironment, type Judge, managedRoom, type Sandbox, withSandbox } from '../../../harness';
import { identifyShim, type ShimGroup, shimGroup } from '../../../harness/peers';
import { Machine } from '../../../harness/simulator';
import { checkWhole, timeoutMs } from '../../options';
import { type CardPlan, mostAskedBytes, PAGE, type Plan, Rounds } from './rounds';
import { ALLOCATORS, type Allocator, ChurnFailure, type ChurnOptions, type ChurnResult } from './types';
import { type Answer, Worker } from './worker';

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

/** Goes by the simulator's truth wherever the environment names its libraries. */
function judgeOf(sandbox: Sandbox): Judge {
  const { VGPU_SIM_STATE: state, LD_LIBRARY_PATH: libraries } = sandbox.env;
  if (!state || !libraries?.split(':').includes(simulatorDir)) return sandbox.judge();
  const machine = new Machine(state);
  return sandbox.judge({ machine, env: { ...cleanEnvironment(sandbox.env, 'shims'), ...machine.env } });
}

/** What a process with no shim takes from a card, once it has started. */
async function measureContext(worker: Worker, judge: Judge, index: number): Promise<number> {
  let bytes: number;
  try {
    const { result } = await worker.ask();
    if (result) throw new Error(`error ${result}`);
    await worker.ask('drop');
    bytes = await judge.held(index);
  } catch (cause) {
    throw new VgpuError('FAILED', `card ${index} gives no context, even without a shim (${(cause as Error).message})`);
  }
  await worker.child.kill();
  await judge.waitUntilAtMost(bytes / 2, index);
  return bytes;
}

async function makePlan(settings: Settings, sandbox: Sandbox, judge: Judge): Promise<Plan> {
  const { processes, threads, device, env, program } = settings;
  const library = identifyShim(settings.shim);
  const waitMs = timeoutMs(settings.timeoutSeconds);
  const count = await judge.nvml.count();
  if (device >= count) throw new VgpuError('NO_DEVICE', `there is no card ${device}: choose from 0 to ${count - 1}`);
  const used = settings.spread ? Math.min(count, processes) : 1;
  const each = Math.ceil(processes / used);
  const roomBytes = settings.roomBytes ?? Math.max(each * threads * 4 * PAGE, 256 * PAGE);
  const start = (uuid: string, seed: number, allocators: Allocator[], group?: ShimGroup): Worker => {
    const child = sandbox.start<Answer>([program, `${seed}`, `${threads}`, ...allocators], {
      group,
      env: group ? env : cleanEnvironment(env, 'shims'),
      variables: { CUDA_VISIBLE_DEVICES: uuid },
    });
    judge.follow(child.pid);
    return new Worker(child, waitMs);
  };

  const found: { index: number; uuid: string; freeBytes: number }[] = [];
  let contextBytes = 0;
  for (let index = device; found.length < used; index = (index + 1) % count) {
    await judge.begin(index);
    const uuid = await judge.nvml.uuid(index);
    found.push({ index, uuid, freeBytes: (await judge.nvml.memory(index)).free });
    contextBytes = Math.max(contextBytes, await measureContext(start(uuid, 0, ['linear']), judge, index));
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
  const isExact = judge.machine !== undefined && !env.VGPU_SIM_PROFILE;
  const slackBytes = isExact ? 0 : Math.ceil(limitBytes / 100) + each * 4 * PAGE;
  const cards = found.map(({ index, uuid }): CardPlan => ({ index, uuid, limitBytes, slackBytes, mostHeldBytes: 0 }));
  const uuids = cards.map(({ uuid }) => uuid);
  const group = shimGroup(library, { folder: sandbox.folder, uuids, memoryBytes: limitBytes });
  return {
    ...settings,
    allocators,
    roomBytes,
    timeoutMs: waitMs,
    isExact,
    places: Array.from({ length: processes }, (_, rank) => cards[rank % used] as CardPlan),
    start: (card: CardPlan, seed: number): Worker => start(card.uuid, seed, allocators, group),
  };
}

/** Judges by the driver's figures. Where those are of the whole card, nothing else may allocate on it meanwhile. */
export async function runChurn(options: ChurnOptions = {}): Promise<ChurnResult> {
  const settings = withDefaults(options);
  const { env, signal, processes, threads } = settings;
  return withSandbox({ env, inherit: true, signal }, async (sandbox) => {
    const judge = judgeOf(sandbox);
    const plan = await makePlan(settings, sandbox, judge);
    const rounds = new Rounds(plan, judge);
    const failures: ChurnFailure[] = [];
    await rounds.play(settings.seconds, settings.onProgress).catch((error: unknown): void => {
      if (!(error instanceof ChurnFailure)) throw error;
      failures.push(error);
    });
    const total = (of: keyof Answer): number => rounds.workers.reduce((sum, { last }) => sum + last[of], 0);
    return {
      passed: !failures.length,
      failures,
      processes,
      threads,
      allocators: plan.allocators,
      rounds: rounds.played,
      granted: total('granted'),
      refused: total('refused'),
      kills: rounds.kills,
      stops: rounds.stops,
      cards: rounds.cards.map(({ uuid, limitBytes, mostHeldBytes }) => ({ uuid, limitBytes, mostHeldBytes })),
    };
  });
}
