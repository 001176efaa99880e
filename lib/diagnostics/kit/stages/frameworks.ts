import { pytorchObstacle } from '../../bench/rows/pytorch';
import { runBench } from '../../bench/run';
import type { Job, Stage } from '../types';
import { ROUNDS, sendRows } from './bench';
import { lanesFor, runTests } from './tests';

const TRAINING_ROWS = ['pytorch-transformer', 'pytorch-eager', 'pytorch-graph'];
const NEIGHBOUR_ROWS = ['pytorch-beside-shares', 'pytorch-beside-latency', 'pytorch-beside-idle'];

function leaveOut({ send }: Job, part: string, detail: string): void {
  send({ check: { part, name: part, outcome: 'not run', detail } });
  send({ ended: part });
}

async function measureRows(job: Job, part: string, only: string[], peers?: readonly string[]): Promise<void> {
  const obstacle = pytorchObstacle({ simulated: false, card: job.card });
  if (obstacle) return leaveOut(job, part, obstacle);
  await runBench({ only, peers, rounds: ROUNDS, onResult: (result) => sendRows(job, part, result) });
  job.send({ ended: part });
}

const PARTS: Record<string, (job: Job, part: string) => Promise<void>> = {
  placement: (job, part) => runTests(job, part, 'test/gpu/placement.test.ts'),
  training: (job, part) => measureRows(job, part, TRAINING_ROWS),
  limits: (job, part) =>
    runTests(job, part, 'test/gpu/frameworks.test.ts', [
      '--sequence.concurrent',
      `--maxConcurrency=${lanesFor(job.card)}`,
    ]),
  share: (job, part) => runTests(job, part, 'test/gpu/compute.test.ts'),
  neighbours: (job, part) => measureRows(job, part, NEIGHBOUR_ROWS, job.options.peer),
};

async function run(job: Job): Promise<void> {
  for (const part of job.parts) {
    if (job.options.simulate) leaveOut(job, part, 'PyTorch, CuPy, JAX and Triton need a real GPU');
    else await PARTS[part]?.(job, part);
  }
}

export const frameworks: Stage = { minutes: 6, mostMinutes: 8, parts: () => Object.keys(PARTS), run };
