// Random trees of groups, users, limit changes, kills, stops and damaged files. After each step, every job must have
// exactly the room that the model works out from the driver's figures: so no limit is passed or lost, and no refusal
// is false.
import { test } from 'vitest';
import { seed as firstSeed } from '../../stress/support';
import { OPENING, ROUND, type Step } from './steps';
import { World } from './world';

const seeds = Array.from({ length: Number(process.env.VGPU_TEST_SEEDS || 3) }, (_, index) => firstSeed + index);

function shuffledRound(world: World): Step[] {
  const steps = ROUND.flatMap(([step, times]) => Array<Step>(times).fill(step));
  return Array.from({ length: steps.length }, () => steps.splice(world.below(steps.length), 1)[0]!);
}

test.concurrent.for(seeds)('the groups agree with their model, from seed %i', async (seed, t) => {
  const world = await World.boot(t, seed);
  try {
    for (const step of [...OPENING, ...shuffledRound(world)]) {
      await step(world);
      await world.check();
    }
  } catch (cause) {
    const again = `To repeat it: VGPU_TEST_SEED=${seed} VGPU_TEST_SEEDS=1. The steps were:`;
    throw new Error([(cause as Error).message, again, ...world.history].join('\n'), { cause });
  }
});
