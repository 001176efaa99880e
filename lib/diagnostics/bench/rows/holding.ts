import { workloadPath } from '../../../core/paths';
import {
  GiB,
  KiB,
  MiB,
  managedRoom,
  newGroup,
  readCardFacts,
  type Sandbox,
  type WorkloadArguments,
  workloadArguments,
} from '../../../harness';
import { CUDA_ERROR_OUT_OF_MEMORY } from '../../../harness/agent';
import type { ShimGroup } from '../../../harness/peers';
import type { Measurement } from '../statistics';
import type { Row } from './row';

const LIMIT_BYTES: number = GiB;
/** Where a process that nothing stops gives up. */
const ENOUGH_BYTES: number = 4 * GiB;

interface Held {
  stoppedBy: number;
  /** What the card lost to the process. */
  cardBytes: number;
  /** NVML's figure for the process, if it has one. */
  ownBytes?: number;
}

function figuresOn(sandbox: Sandbox, card: number): Promise<Map<number, number>> {
  const judge = sandbox.judge();
  return judge.figures(card).finally(() => judge.close());
}

const sum = (figures: Map<number, number>): number => [...figures.values()].reduce((a, b) => a + b, 0);

async function runHolder(sandbox: Sandbox, group: ShimGroup | undefined, options: WorkloadArguments): Promise<Held> {
  const before = await readCardFacts(sandbox);
  const listedBytes = sum(await figuresOn(sandbox, before.index));
  const argv = [workloadPath('bench'), 'hold', ...workloadArguments(options)];
  const holder = sandbox.start<{ stoppedBy: number }>(argv, { group });
  const { stoppedBy } = await holder.next();
  const after = await readCardFacts(sandbox);
  const figures = await figuresOn(sandbox, after.index);
  await holder.finish();
  // Under another PID than its own, its figure is what the list has gained.
  const ownBytes = figures.get(holder.pid) ?? (sum(figures) - listedBytes || undefined);
  return { stoppedBy, cardBytes: before.freeBytes - after.freeBytes, ownBytes };
}

/** What a card loses to a process beyond NVML's figure for it. */
async function unlistedBytes(sandbox: Sandbox): Promise<number> {
  const { cardBytes, ownBytes = cardBytes } = await runHolder(sandbox, undefined, { blocks: 0 });
  return cardBytes - ownBytes;
}

/** `costBytes` is about what a block takes from the card. */
function hold(id: string, title: string, allocator: string, bytes: number, costBytes: number = bytes): Row {
  return {
    id: `hold-${id}`,
    title,
    section: 'holding',
    unit: 'bytes',
    added: false,
    resolution: 0,
    subjects: 'shims',
    rounds: 1,
    target: { atMost: LIMIT_BYTES },
    obstacle: ({ card }) => (managedRoom(card.freeBytes) <= LIMIT_BYTES ? 'the card is too small' : undefined),
    measure: async ({ sandbox, library }): Promise<Measurement> => {
      const group = await newGroup(sandbox, library, { memoryBytes: LIMIT_BYTES });
      const room = managedRoom((await readCardFacts(sandbox)).freeBytes);
      const blocks = Math.floor(Math.min(ENOUGH_BYTES, room) / costBytes);
      const { stoppedBy, cardBytes, ownBytes } = await runHolder(sandbox, group, { allocator, bytes, blocks, room });
      // A process's figure leaves out its managed memory.
      const value = allocator === 'managed' ? cardBytes - (await unlistedBytes(sandbox)) : (ownBytes ?? cardBytes);
      const note = stoppedBy ? `stopped by error ${stoppedBy}` : 'never refused';
      return { value, note: stoppedBy === CUDA_ERROR_OUT_OF_MEMORY ? undefined : note };
    },
  };
}

const BLOCK: number = 16 * MiB;

export const holdingRows: Row[] = [
  hold('linear', 'blocks of 16 MiB', 'linear', BLOCK),
  hold('rounded', 'blocks of 1 MiB + 1', 'linear', MiB + 1, 2 * MiB),
  hold('pitched', 'pitched blocks, 16 bytes wide', 'pitched', 64 * KiB, 2 * MiB),
  hold('managed', 'managed memory', 'managed', BLOCK),
  hold('pool', 'the default pool', 'pool', BLOCK),
  hold('own-pool', 'a pool of its own', 'own-pool', BLOCK),
  hold('kept', 'what pools keep after a free', 'kept', 2 * BLOCK),
  hold('virtual', 'cuMemCreate', 'virtual', BLOCK),
  hold('mapped', 'cuMemCreate, mapped and released', 'mapped', BLOCK),
  hold('array', 'arrays', 'array', BLOCK),
  hold('mipmap', 'mipmaps', 'mipmap', BLOCK, 22 * MiB),
  hold('graph', 'allocations captured in graphs', 'graph', 2 * BLOCK),
];
