import { checkBaseline, readBaseline } from '../../bench/baseline';
import { chooseRows } from '../../bench/rows';
import { runBench } from '../../bench/run';
import { subjectsFor } from '../../bench/subjects';
import { type BenchResult, OURS, type RowResult } from '../../bench/types';
import type { Finding, Job, KitCard, KitOptions, Stage } from '../types';

export const ROUNDS = 3;
const PART = 'rows';
/** The frameworks stage has PyTorch's rows. */
const SECTIONS = ['calls', 'process', 'commands', 'holding', 'compute', 'neighbours', 'queue'];

/** So that a mistake is found before the other stages have taken their time. */
export function checkBenchOptions(options: KitOptions, card: KitCard): void {
  const { simulate: simulated = false, rows: only = SECTIONS, wide, peer = [], baseline } = options;
  const ids = chooseRows({ simulated, card }, { only, wide }).map(({ id }) => id);
  subjectsFor(peer);
  if (baseline !== undefined) checkBaseline(readBaseline(baseline), simulated, ids);
}

/** Where NVML has no figure for a process, what it holds takes in the driver's own bytes. */
const DRIVER_BYTES: number = 16 * 2 ** 20;

function isPastLimit({ section, target, cells }: RowResult, { ownFigures }: KitCard): boolean {
  const ours = cells[OURS];
  if (section !== 'holding' || !target || !('atMost' in target) || ours?.outcome !== 'ok') return false;
  return ours.figure > target.atMost + (ownFigures ? 0 : DRIVER_BYTES);
}

/** A missed target is only recorded, but for memory held past the limit. */
function findingOf({ card, describeRow }: Job, row: RowResult, { comparison }: BenchResult): Finding {
  const regression = comparison?.regressions.find(({ id }) => id === row.id);
  const failed = regression || row.cells[OURS]?.outcome !== 'ok' || isPastLimit(row, card);
  const detail = `${describeRow(row)}${regression ? `; regressed: ${regression.text}` : ''}`;
  return { outcome: failed ? 'failed' : 'passed', detail, figures: { unit: row.unit, ...row.cells } };
}

export function sendRows(job: Job, part: string, result: BenchResult): void {
  const { send } = job;
  for (const { id, why } of result.skipped) send({ check: { part, name: id, outcome: 'not run', detail: why } });
  const row = result.rows.at(-1);
  if (row) send({ check: { part, name: row.id, ...findingOf(job, row, result) } });
}

async function run(job: Job): Promise<void> {
  const { simulate, rows: only = SECTIONS, rounds = ROUNDS, wide, peer: peers, baseline: path } = job.options;
  const onResult = (result: BenchResult): void => {
    for (const file of job.benchFiles(result)) job.send(file);
    sendRows(job, PART, result);
  };
  const baseline = path === undefined ? undefined : readBaseline(path);
  await runBench({ simulate, only, rounds, wide, peers, baseline, onResult });
  job.send({ ended: PART });
}

export const bench: Stage = { minutes: 4.5, mostMinutes: 8, parts: () => [PART], run };
