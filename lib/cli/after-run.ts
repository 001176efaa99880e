// What the launcher runs once the command of `run --report`, `--chart` or `--strict` has ended.
import { rmSync, statSync } from 'node:fs';
import { constants } from 'node:os';
import type { HeldFiles } from '../quota/launch/held-files';
import { type LaunchRecord, readReport, release } from '../quota/launch/report';
import type { LaunchReport } from '../quota/launch/types';
import { note, reportError } from './output';
import { type OutputFile, writeOutput } from './output-file';
import { refusalLine, reportJson, strictFailure } from './render/report';
import { reportChart } from './render/report-chart';

export interface AfterRun {
  record: LaunchRecord;
  report: OutputFile | null;
  chart: OutputFile | null;
  strict: boolean;
  refusalFile: string | null;
}

/** A step that fails does not cost the others. */
function attempt(step: () => void): void {
  try {
    step();
  } catch (error) {
    process.exitCode = reportError(error);
  }
}

function endingOf(how: string | undefined, number: number): { exitCode: number | null; signal: string | null } {
  const signal = Object.entries(constants.signals).find(([, value]) => value === number)?.[0] ?? `SIG${number}`;
  return how === 'exit' ? { exitCode: number, signal: null } : { exitCode: null, signal };
}

/** The file stays empty if every refusal was in a run inside this one, which has had its own closing line. */
function tellsOfRefusal(refusalFile: string | null): boolean {
  if (refusalFile === null) return true;
  try {
    const { size } = statSync(refusalFile);
    rmSync(refusalFile);
    return size > 0;
  } catch {
    return true;
  }
}

function finish(after: AfterRun, how: string | undefined, number: number, files: HeldFiles): void {
  const { record, report: reportFile, chart: chartFile } = after;
  const tells: boolean = tellsOfRefusal(after.refusalFile);
  const report: LaunchReport = readReport(record, files, { simulate: record.simulated }, performance.timeOrigin);
  release(record);
  const { simulated, group, ...figures } = report;
  const result = { simulated, group, ...endingOf(how, number), ...figures };
  if (reportFile) attempt(() => writeOutput(reportFile, reportJson(result)));
  if (chartFile) attempt(() => writeOutput(chartFile, reportChart(report)));

  const failure: string | undefined = after.strict ? strictFailure(report, tells) : undefined;
  if (failure) {
    note(`--strict${simulated ? ' (simulated GPU)' : ''}: ${failure}`);
    process.exitCode = 1;
  } else if (tells && report.refusals > 0) {
    note(`${simulated ? 'simulated GPU: ' : ''}${refusalLine(report, true)}`);
  }
}

process.stdout.on('error', (error) => {
  process.exitCode = reportError(error);
});
attempt(() => {
  const [after = '', how, number, files = ''] = process.argv.slice(2);
  finish(JSON.parse(after), how, Number(number), JSON.parse(files));
});
