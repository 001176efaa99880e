import { writeFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import type { Command } from 'commander';
import { VgpuError } from '../../core/errors';
import { prepareOutFolder } from '../../core/folders';
import { readBaseline } from '../../diagnostics/bench/baseline';
import { isUnderShim } from '../../harness/environment';
import { addJsonOption, addSimulateOption, commaSeparated, repeated, type SharedOptions } from '../options';
import { note, printResult } from '../output';
import { benchText } from '../render/bench';
import { benchFiles } from '../render/bench-files';
import { formatTable } from '../render/layout';
import { interruptibly } from '../signals';

interface Options extends SharedOptions {
  peer?: string[];
  only?: string[];
  wide?: boolean;
  rounds?: number;
  timeout?: number;
  baseline?: string;
  out?: string;
  list?: boolean;
}

async function list({ json }: Options): Promise<void> {
  const { listRows } = await import('../../diagnostics/bench/run');
  printResult({ json }, { rows: await listRows() }, ({ rows }) =>
    formatTable([
      ['ROW', 'SECTION', 'RUN', 'WHAT'],
      ...rows.map(({ id, section, wide, title }) => [id, section, wide ? 'wide' : 'default', title]),
    ]),
  );
}

function prepareFolder(out: string, baseline: string | undefined): void {
  // A run that failed would become the baseline, and the next would pass.
  if (baseline !== undefined && resolve(baseline) === resolve(out, 'bench.json')) {
    throw new VgpuError('USAGE', `--out would overwrite the baseline ${baseline}. Give another folder.`);
  }
  prepareOutFolder(out);
}

async function bench(options: Options, signal: AbortSignal): Promise<void> {
  const { benchPassed, runBench } = await import('../../diagnostics/bench/run');
  const { out, peer: peers, timeout: timeoutSeconds } = options;
  const baseline = options.baseline === undefined ? undefined : readBaseline(options.baseline);
  if (out !== undefined) prepareFolder(out, options.baseline);
  if (isUnderShim() && !options.simulate)
    note('the measurements run outside the shim that is preloaded here, and its limits');
  const onRow = (title: string, index: number, count: number): void => note(`[${index + 1}/${count}] ${title}`);
  const result = await runBench({ ...options, peers, timeoutSeconds, baseline, signal, onRow });
  signal.throwIfAborted();

  if (out !== undefined) for (const { file, text } of benchFiles(result)) writeFileSync(join(out, file), text);
  printResult(options, result, benchText);
  if (!benchPassed(result)) process.exitCode = 1;
}

export function define(command: Command): void {
  addSimulateOption(addJsonOption(command))
    .description('measure what the shim costs and whether it holds, beside other shims')
    .option('--peer <path>', "another shim's library, such as HAMi-core's, or task-spooler's ts (repeatable)", repeated)
    .option('--baseline <file>', 'fail on a regression from this earlier --json result')
    .option('--out <dir>', 'also write bench.json, bench.md and bench.svg there')
    .option('--wide', 'add every other hook, and the extreme sizes')
    .option('--only <rows>', 'only these rows or sections, with commas between; live-* is a prefix', commaSeparated)
    .option('--list', 'list the rows, and measure nothing')
    .option('--rounds <count>', 'measurements of each shim in each row (default: 9; fewer in slow rows)', Number)
    .option('--timeout <seconds>', 'after which a measurement has hung (default: 30; more in slow rows)', Number)
    .action((options: Options) => (options.list ? list(options) : interruptibly((signal) => bench(options, signal))));
}
