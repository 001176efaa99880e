// What the launcher runs once the command of `run --report` or `run --strict` has ended.
import { writeFileSync } from 'node:fs';
import { constants } from 'node:os';
import { VgpuError } from '../core/errors';
import { formatSize, plural } from '../core/text';
import { type LaunchRecord, readReport, release } from '../quota/launch/report';
import type { LaunchReport } from '../quota/launch/types';
import { reportError } from './output';

export interface AfterRun {
  record: LaunchRecord;
  group: string;
  simulate: boolean;
  reportPath: string | null;
  strict: boolean;
}

function strictFailure({ sawGpu, refusals, cards }: LaunchReport): string | undefined {
  if (!sawGpu)
    return "the shim never saw the command use a GPU, so nothing was limited. 'vgpu-ctl doctor' may tell why.";
  const card = cards.find((each) => each.refusals > 0);
  if (!card) return undefined;
  const [last] = card.lastRefusals;
  const asked: string = last
    ? `; the last asked for ${formatSize(last.requestedBytes)} with ${formatSize(last.usedBytes)} in use`
    : '';
  const limit: string = card.memoryLimitBytes === null ? '' : ` of ${formatSize(card.memoryLimitBytes)}`;
  return `the limit${limit} refused ${plural(refusals, 'allocation')}${asked}. Raise it, or make the job smaller.`;
}

function finish(after: AfterRun, how: string | undefined, number: number): void {
  const report: LaunchReport = readReport(after.record, after);
  release(after.record);
  if (after.reportPath !== null) {
    const signal = Object.entries(constants.signals).find(([, value]) => value === number)?.[0] ?? `SIG${number}`;
    const ending = how === 'exit' ? { exitCode: number, signal: null } : { exitCode: null, signal };
    const result = { simulated: after.simulate, group: after.group, ...ending, ...report };
    // Opening the file behind /dev/stdout afresh would overwrite what the command wrote there.
    const descriptor: number = ['/dev/stdout', '/dev/stderr'].indexOf(after.reportPath) + 1;
    writeFileSync(descriptor || after.reportPath, `${JSON.stringify(result, null, 2)}\n`);
  }
  const failure: string | undefined = after.strict ? strictFailure(report) : undefined;
  if (failure) throw new VgpuError('FAILED', `--strict${after.simulate ? ' (simulated GPU)' : ''}: ${failure}`);
}

try {
  const [after = '', how, number] = process.argv.slice(2);
  finish(JSON.parse(after), how, Number(number));
} catch (error) {
  process.exitCode = reportError(error);
}
