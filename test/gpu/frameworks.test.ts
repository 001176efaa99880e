// Real frameworks under a limit, judged by NVML in a process with no shim. Where that has each process's own figure, they can run
// at once: --sequence.concurrent.
import { join } from 'node:path';
import { type TestContext, test } from 'vitest';
import { formatSize } from '../../lib/core/text';
import { cardOf, withCard } from '../../lib/harness';
import { withAgent } from '../../lib/harness/agent';
import { readGroup } from '../../lib/quota/groups';
import { prepareLaunch } from '../../lib/quota/launch';
import { workbench } from '../repro/workbench';
import { GiB } from '../support/target';
import { needModules, orSkip, workload } from './python';

interface Run {
  name: string;
  module: string;
  mode: string;
  compute?: number;
  /** `spare` is the fraction of the limit that a context leaves. */
  env?(spare: number): NodeJS.ProcessEnv;
}

const jax = {
  module: 'jax',
  mode: 'jit',
  // Its default of 75% would leave the limit unfilled. The fraction is of the total that the shim shows.
  env: (spare: number) => ({ JAX_PLATFORMS: 'cuda', XLA_PYTHON_CLIENT_MEM_FRACTION: (spare - 0.045).toFixed(3) }),
};

/** One of each framework comes first, for a run that is cut off. */
const RUNS: Run[] = [
  { name: 'PyTorch, a CUDA graph, at 20% compute', module: 'torch', mode: 'graph', compute: 20 },
  { name: 'CuPy, its own pool', module: 'cupy', mode: 'default' },
  { name: 'JAX, preallocating', ...jax },
  { name: 'Triton, an autotuned kernel', module: 'triton', mode: 'autotune' },
  { name: 'torch.compile, at 20% compute', module: 'torch', mode: 'compiled', compute: 20 },
  { name: 'Triton, an autotuned kernel, at 20% compute', module: 'triton', mode: 'autotune', compute: 20 },
  { name: 'JAX, compiling at 20% compute', ...jax, compute: 20 },
  { name: 'CuPy, a CUDA graph, at 20% compute', module: 'cupy', mode: 'graph', compute: 20 },
  { name: 'CuPy, the stream-ordered pool', module: 'cupy', mode: 'async' },
  ...['backend:native', 'expandable_segments:True', 'backend:cudaMallocAsync'].flatMap((conf) =>
    ['eager', 'graph', 'workers'].map((mode) => ({
      name: `PyTorch, ${mode}, ${conf}`,
      module: 'torch',
      mode,
      env: () => ({ PYTORCH_CUDA_ALLOC_CONF: conf }),
    })),
  ),
];

const bench = workbench();
const references = new Map<string, Promise<unknown>>();

/** So that each run compiles for itself, and leaves nothing in the user's home. */
function emptyCaches(): NodeJS.ProcessEnv {
  const names = ['TRITON_CACHE_DIR', 'TORCHINDUCTOR_CACHE_DIR', 'CUPY_CACHE_DIR', 'CUDA_CACHE_PATH'];
  const folder = bench.folder();
  return Object.fromEntries(names.map((name) => [name, join(folder, name)]));
}

/** What it computes with no shim. */
function reference(t: TestContext, argv: string[], env: NodeJS.ProcessEnv): Promise<unknown> {
  const key = argv.join(' ');
  if (!references.has(key)) {
    const unlimited = { ...env, ...emptyCaches(), JAX_PLATFORMS: 'cuda', XLA_PYTHON_CLIENT_PREALLOCATE: 'false' };
    const { next, closed } = workload(t, [...argv, '--reference'], unlimited);
    references.set(
      key,
      next().finally(() => closed),
    );
  }
  return orSkip(t, references.get(key)!);
}

async function spareFraction(env: NodeJS.ProcessEnv, memory: number): Promise<number> {
  const launch = prepareLaunch({ env, memory });
  const { free, total } = await withAgent({ env: launch.env }, async ({ cuda }) => {
    await cuda.start();
    return cuda.memoryInfo();
  }).finally(launch.release);
  return free / total;
}

for (const { name, module, mode, compute, env: extra } of RUNS) {
  test(`${name}: fills its limit, stays in it, recovers`, { timeout: 600_000 }, async (t) => {
    const { expect } = t;
    needModules(t, module, ...(module === 'triton' ? ['torch'] : []));
    await withCard({ env: bench.environment(), device: 0 }, async (sandbox) => {
      const { env } = sandbox.target;
      const argv = [`with_${module}.py`, mode];
      const expected = await reference(t, argv, env);

      const card = await cardOf(sandbox);
      const limit = Math.min(8 * GiB, Math.floor(card.freeBytes! / 2 / GiB) * GiB);
      t.skip(limit < 2 * GiB, 'the card has less than 4 GiB free');
      const settings = {
        ...extra?.(await spareFraction({ ...env, VGPU_HOME: bench.folder() }, limit)),
        ...emptyCaches(),
      };
      const launch = prepareLaunch({ env: { ...env, ...settings }, memory: limit, compute });
      const judge = sandbox.judge();
      await judge.watch(card.index);
      const limited = workload(t, compute ? [...argv, '--busy'] : argv, launch.env);
      judge.follow(limited.pid);

      expect(await limited.next()).toEqual(expected);
      expect((await limited.next()).blocks).toBeGreaterThan(0);
      await judge.read(card.index);
      expect(judge.peak(card.index)?.bytes, 'the bytes that it filled').toBeGreaterThanOrEqual(0.95 * limit);
      const [{ computeHeldMs }] = readGroup({ env, ledger: launch.group.ledger }).cards;
      if (compute) expect(computeHeldMs, 'how long the compute limit held launches back').toBeGreaterThan(0);
      limited.resume();
      expect(await limited.next()).toEqual(expected);
      expect(await limited.closed).toEqual([0, null]);

      const peak = judge.peak(card.index)!;
      const detail = `the ${peak.of}'s peak was ${formatSize(peak.bytes)} of ${formatSize(limit)}`;
      Object.assign(t.task.meta, { detail, figures: { limitBytes: limit, peakBytes: peak.bytes, computeHeldMs } });
      expect(peak.bytes).toBeLessThanOrEqual(1.01 * limit);
    });
  });
}
