import type { Profile } from '../../../harness/simulator';
import { runProbe } from '../../probe';
import type { Check, Job, Stage } from '../types';

const PART = 'profile';
const OUTCOMES = { done: 'passed', failed: 'failed', 'timed out': 'failed', 'not run': 'not run' } as const;
/** The probe ends its own processes, given the time. */
const SPARE_FRACTION = 0.05;

function checksOf({ measurements = {} }: Profile): Check[] {
  return Object.entries(measurements).map(([name, { outcome, error, misfits }]) => {
    const remarks = [outcome === 'timed out' ? outcome : error, ...misfits].filter(Boolean);
    return { part: PART, name, outcome: OUTCOMES[outcome], detail: remarks.join('; ') || undefined };
  });
}

async function run({ send, budgetMs }: Job): Promise<void> {
  const onProgress = (profile: Profile): void => {
    send({ file: 'profile.json', text: `${JSON.stringify(profile, null, 2)}\n` });
    for (const check of checksOf(profile).slice(-1)) send({ check });
  };
  const profile = await runProbe({ onProgress, budgetMs: budgetMs * (1 - SPARE_FRACTION) });
  if (checksOf(profile).every(({ outcome }) => outcome !== 'not run')) send({ ended: PART });
}

export const probe: Stage = { minutes: 2, mostMinutes: 2, parts: () => [PART], run };
