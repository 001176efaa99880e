import { spawnSync } from 'node:child_process';
import { join } from 'node:path';
import { memoised, remembered } from '../../../core/lazy';
import { packageRoot } from '../../../core/paths';
import type { CardFacts } from '../../../harness';
import type { Limits } from '../../../harness/peers';
import type { Measurement } from '../statistics';
import { MISS } from './compute';
import { type Family, latencyRows, overbookedRow, sharesRow } from './neighbours';
import { type Row, runLimited, type Site, type Turn } from './row';

const script: string = join(packageRoot, 'cuda-shim', 'workloads', 'bench', 'pytorch.py');
const python = (): string => process.env.VGPU_TEST_PYTHON || 'python3';

export function pytorchObstacle({ simulated }: Site): string | undefined {
  if (simulated) return 'it needs a GPU';
  const found = spawnSync(python(), ['-c', 'import importlib.util as u, sys; sys.exit(not u.find_spec("torch"))']);
  return found.status === 0 ? undefined : `${python()} has no PyTorch (VGPU_TEST_PYTHON names another)`;
}

async function stepNs(turn: Turn, job: string, limits: Limits = {}): Promise<number> {
  return (await runLimited<{ ns: number }>(turn, [python(), script, job], limits)).ns;
}

const shared = { section: 'pytorch', slow: 3, obstacle: pytorchObstacle } as const;

function timed(job: string, title: string, resolution: number): Row {
  return {
    ...shared,
    id: `pytorch-${job}`,
    title,
    unit: 'ns',
    added: true,
    resolution,
    rounds: 5,
    target: { timesPlain: 1.01 },
    measure: async (turn): Promise<Measurement> => ({ value: await stepNs(turn, job) }),
  };
}

const SHARE = 50;

type Fitted = Awaited<ReturnType<Family['kernels']>>;

const loadScript: string = join(packageRoot, 'cuda-shim', 'workloads', 'load', 'pytorch.py');
const fittedOn = memoised((_: CardFacts) => new Map<number, Promise<Fitted>>());

/** Finds a product of about this length, with no shim and once for each card. */
function products({ sandbox, card }: Turn, us: number): Promise<Fitted> {
  return remembered(fittedOn(card), us, async (): Promise<Fitted> => {
    const argv: string[] = [python(), loadScript];
    const { size, ns } = await sandbox.start<{ size: number; ns: number }>([...argv, `fit=${1000 * us}`]).result();
    return { program: [...argv, `size=${size}`], kernelsUs: [ns / 1000] };
  });
}

const family: Family = { prefix: 'pytorch-beside', kernels: products, shared: { ...shared, slow: 5 } };

export const pytorchRows: Row[] = [
  timed('transformer', 'a training step of a small transformer', 50_000),
  timed('eager', 'a training step, eager, with small kernels', 10_000),
  timed('graph', 'a training step, as a CUDA graph', 2000),
  timed('uncached', 'an allocation-heavy step, caching off', 10_000),
  timed('start', 'start-up to the first kernel', 20e6),
  {
    ...shared,
    ...MISS,
    id: 'pytorch-share',
    title: `throughput at ${SHARE}% compute: miss of half the unlimited run's`,
    target: { atMost: 3 },
    measure: async (turn): Promise<Measurement> => {
      const unlimited = await stepNs({ ...turn, library: null }, 'saturate');
      const share = (100 * unlimited) / (await stepNs(turn, 'saturate', { computePercent: SHARE }));
      return { value: Math.abs(share - SHARE), note: `got ${share.toFixed(0)}%` };
    },
  },
  sharesRow(family, 'shares', '30 and 60% on one card', [{ computePercent: 30 }, { computePercent: 60 }]),
  overbookedRow(family),
  ...latencyRows(family),
];
