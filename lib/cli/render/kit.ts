import { formatSize, safeText } from '../../core/text';
import { type Check, type Results, STAGE_NAMES, type StageRecord } from '../../diagnostics/kit/types';
import { verdictOf, withOutcome } from '../../diagnostics/kit/verdict';
import { SIMULATED_NOTICE } from './layout';

const OUTCOMES = ['passed', 'failed', 'not run'] as const;

export function describeStage(record: StageRecord): string {
  const counts = OUTCOMES.map((outcome) => `${withOutcome(record.checks, outcome).length} ${outcome}`).join(', ');
  const why = record.cutOff ? `; ${record.cutOff}` : '';
  return `${verdictOf(record)} (${counts}; ${Math.round(record.seconds)} s${why})`;
}

export function describeCheck({ part, name, outcome, detail }: Check): string {
  const title = part === name ? name : `${part}: ${name}`;
  return safeText(`${outcome}: ${title}${detail ? `: ${detail.split('\n')[0]}` : ''}`);
}

export function describeSetting({ simulated, profile, gpu, driver, machine }: Results): string {
  if (simulated) return `${SIMULATED_NOTICE} The simulator's profile is ${profile}.`;
  return `${gpu}, driver ${driver}, with ${formatSize(machine.freeBytes)} of ${formatSize(machine.totalBytes)} free.`;
}

/** The text of summary.md. Of the checks that passed, it lists those that have something to say. */
export function summarise(results: Results): string {
  const lines = [
    `# vgpu-ctl ${results.version} on ${results.simulated ? 'the simulator' : results.gpu}`,
    '',
    describeSetting(results),
    `The kit was made from commit ${results.commit}, and run on ${results.date}.`,
  ];
  for (const name of STAGE_NAMES) {
    const record = results.stages[name];
    lines.push('', `## ${name}: ${record ? describeStage(record) : 'not asked for'}`);
    if (!record) continue;
    const listed = (['failed', 'not run', 'passed'] as const)
      .flatMap((outcome) => withOutcome(record.checks, outcome))
      .filter(({ outcome, detail }) => outcome !== 'passed' || detail)
      .map(describeCheck);
    if (record.left.length) listed.unshift(`still to run: ${record.left.join(', ')}`);
    if (listed.length) lines.push('', ...listed.map((line) => `- ${line}`));
  }
  return `${lines.join('\n')}\n`;
}
