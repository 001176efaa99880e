// Ranks under Open MPI's mpirun, each a cuda.bindings program.
import { expect, type TestContext, test } from 'vitest';
import { GiB, type Machine, MiB, simulated, wrapper } from '../support';
import { output, program, run, script, under } from './support';

const OOM = 'CUDA_ERROR_OUT_OF_MEMORY';

const rank = (t: TestContext, blockMiB: number, task = 'fills') => script(t, 'ranks.py', task, `${blockMiB}`);

/** The ranks talk through shared memory, and to mpirun over loopback. */
function mpirun(t: TestContext, count: number, command: string[]): string[] {
  const settings = {
    plm: 'isolated',
    pml: 'ob1',
    btl: 'self,vader',
    mpi_yield_when_idle: '1',
    odls_base_sigkill_timeout: '0',
  };
  const options = `--allow-run-as-root --bind-to none --timeout 60 --host localhost:${count} -n ${count}`.split(' ');
  const mca = Object.entries(settings).flatMap((setting) => ['--mca', ...setting]);
  return [program(t, 'mpirun'), ...options, ...mca, ...command];
}

/** mpirun always listens on every interface, so it gets a network with loopback alone. hwloc looks for no display. */
function offline(t: TestContext, command: string[]): string[] {
  const setUp = 'ip link set lo up; export HWLOC_COMPONENTS=-gl,-opencl; exec "$@"';
  return [...wrapper(t, 'unshare', '-rn', 'sh', '-ec', setUp, 'sh'), ...command];
}

async function reports(t: TestContext, m: Machine, command: string[]) {
  const lines = await output(m, offline(t, command));
  return lines
    .trimEnd()
    .split('\n')
    .map((line) => JSON.parse(line));
}

test('ranks that fit get what they get with no shim', async (t) => {
  const [m, bare] = [simulated(t), simulated(t)];
  const job = mpirun(t, 4, rank(t, 16));
  const limited = await reports(t, m, under('--memory 2GiB', job));
  expect(limited).toEqual(await reports(t, bare, job));
  expect(limited).toEqual(Array(4).fill({ contexts: 4, blocks: 32, outcome: 'ok', usedMiB: 4 * 300 + 32 * 16 }));
  expect(await m.peak()).toBe(await bare.peak());
});

test.for(['own', 'host'] as const)('ranks share one quota, with NVML showing %s PIDs', async (nvmlPids, t) => {
  const m = simulated(t, { nvmlPids });
  const ranks = await reports(t, m, under('--memory 2GiB', mpirun(t, 4, rank(t, 128))));
  expect(ranks).toEqual(Array(4).fill({ contexts: 4, blocks: 6, outcome: OOM, usedMiB: 4 * 300 + 6 * 128 }));
  expect((await m.peak()) / MiB).toBe(4 * 300 + 6 * 128);
});

test.for([
  { limit: 1200, contexts: 4 },
  { limit: 1100, contexts: 3 },
  { limit: 560, contexts: 1 },
])('of six ranks that start together under $limit MiB, $contexts get a context', async ({ limit, contexts }, t) => {
  const m = simulated(t, { contextMs: 50 });
  const ranks = await reports(t, m, under(`--memory ${limit}MiB`, mpirun(t, 6, rank(t, 512))));
  expect(ranks).toMatchObject(Array(6).fill({ contexts, blocks: 0, outcome: OOM }));
  expect((await m.peak()) / MiB).toBeLessThanOrEqual(limit);
});

test('a `run` for each rank gives each its own quota', async (t) => {
  const m = simulated(t);
  const ranks = await reports(t, m, mpirun(t, 3, under('--memory 1GiB', rank(t, 256))));
  expect(ranks).toEqual(Array(3).fill({ contexts: 3, blocks: 6, outcome: OOM, usedMiB: 300 + 2 * 256 }));
  expect((await m.peak()) / MiB).toBe(3 * (300 + 2 * 256));
});

test('ranks that each `run` in one named group share its quota', async (t) => {
  const m = simulated(t);
  const ranks = await reports(t, m, mpirun(t, 3, under('--group job --memory 2GiB', rank(t, 256))));
  expect(ranks).toEqual(Array(3).fill({ contexts: 3, blocks: 4, outcome: OOM, usedMiB: 3 * 300 + 4 * 256 }));
  expect(await m.peak()).toBeLessThanOrEqual(2 * GiB);
});

test('a block that all ranks map is charged once', async (t) => {
  const m = simulated(t);
  const ranks = await reports(t, m, under('--memory 1412MiB', mpirun(t, 3, rank(t, 512, 'shares'))));
  expect(ranks).toEqual(Array(3).fill({ opened: 2, usedMiB: 3 * 300 + 512, freeMiB: 0 }));
  expect((await m.peak()) / MiB).toBe(1412);
});

test('after a rank is killed and mpirun ends the job, the next job has the whole quota', async (t) => {
  const m = simulated(t);
  await m.cli('set-limit', '2GiB');
  const { code, stderr } = await run(m, offline(t, under('', mpirun(t, 3, rank(t, 256, 'dies')))));
  expect(code, stderr).toBe(128 + 9);
  expect((await m.peak()) / MiB).toBe(3 * (300 + 256));
  const ranks = await reports(t, m, under('', mpirun(t, 3, rank(t, 256))));
  expect(ranks).toEqual(Array(3).fill({ contexts: 3, blocks: 4, outcome: OOM, usedMiB: 3 * 300 + 4 * 256 }));
});
