// A compute share, judged by a PyTorch job's throughput against its own unlimited run.
import { expect, test } from 'vitest';
import { machine } from '../support';
import { needModules, orSkip, workload } from './python';

test.for([2048, 8192])('products of size %i keep to their share', { timeout: 600_000 }, async (size, t) => {
  needModules(t, 'torch');
  const m = await machine(t);
  const rate = async (env: NodeJS.ProcessEnv) => {
    const { next, closed } = workload(t, ['matmul_rate.py', `${size}`, '4'], env);
    return (await next().finally(() => closed)).rate;
  };
  const unlimited = await orSkip(t, rate(m.bareEnv()));
  const shares: Record<number, number> = {};
  for (const limit of [20, 50, 80]) {
    const limited = await rate(m.env({ CUDA_DEVICE_SM_LIMIT: `${limit}`, GPU_CORE_UTILIZATION_POLICY: 'force' }));
    shares[limit] = Math.round((1000 * limited) / unlimited) / 10;
    expect.soft(Math.abs(shares[limit] - limit), `at ${limit}%`).toBeLessThanOrEqual(3);
  }
  const detail = `limits of 20, 50 and 80% gave ${Object.values(shares).join(', ')}%`;
  Object.assign(t.task.meta, { detail, figures: { unlimitedPerSecond: unlimited, shares } });
});
