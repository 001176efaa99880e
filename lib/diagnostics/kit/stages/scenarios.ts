// A shard is one file of test/scenarios or test/stress.
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { packageRoot } from '../../../core/paths';
import type { Job, Stage } from '../types';
import { lanesFor, runTests } from './tests';

const STRESS = 'stress-';

/** These fill the card, or time it. */
const runsAlone = (shard: string): boolean =>
  ['whole-card', 'shared-card', 'compute'].includes(shard) || shard.startsWith(STRESS);

const namesIn = (folder: string): string[] =>
  readdirSync(join(packageRoot, 'test', folder)).flatMap((file) => /^(.*)\.test\.ts$/.exec(file)?.[1] ?? []);

function runShard(job: Job, shard: string): Promise<void> {
  const name = shard.startsWith(STRESS) ? `stress/${shard.slice(STRESS.length)}` : `scenarios/${shard}`;
  return runTests(job, shard, `test/${name}.test.ts`);
}

async function run(job: Job): Promise<void> {
  const queue = job.parts.filter((shard) => !runsAlone(shard));
  const lane = async (): Promise<void> => {
    for (let shard = queue.shift(); shard; shard = queue.shift()) await runShard(job, shard);
  };
  await Promise.all(Array.from({ length: lanesFor(job.card) }, lane));
  for (const shard of job.parts.filter(runsAlone)) await runShard(job, shard);
}

export const scenarios: Stage = {
  minutes: 6,
  mostMinutes: 8,
  parts: () => [...namesIn('scenarios'), ...namesIn('stress').map((name) => STRESS + name)],
  run,
};
