import { accessSync, constants, mkdirSync, writeFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import type { Command } from 'commander';
import { VgpuError } from '../../core/errors';
import { addJsonOption, addSimulateOption, type SharedOptions } from '../options';
import { formatTable, note, printResult } from '../output';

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

const SIGNALS: NodeJS.Signals[] = ['SIGINT', 'SIGTERM'];

async function list({ json }: Options): Promise<void> {
  const { listRows } = await import('../../diagnostics/bench');
  printResult({ json }, { rows: await listRows() }, ({ rows }) =>
    formatTable([
      ['ROW', 'SECTION', 'RUN', 'WHAT'],
      ...rows.map(({ id, section, wide, title }) => [id, section, wide ? 'wide' : 'default', title]),
    ]),
  );
}

/** Lets `work` clean up after Ctrl-C, and then dies of the signal. */
async function interruptible<Result>(work: (signal: AbortSignal) => Promise<Result>): Promise<Result> {
  const controller = new AbortController();
  const abort = (name: NodeJS.Signals): void => controller.abort(name);
  for (const name of SIGNALS) process.once(name, abort);
  try {
    return await work(controller.signal);
  } finally {
    for (const name of SIGNALS) process.off(name, abort);
    if (controller.signal.aborted) process.kill(process.pid, controller.signal.reason);
  }
}

function prepareFolder(out: string, baseline: string | undefined): void {
  // A run that failed would become the baseline, and the next would pass.
  if (baseline !== undefined && resolve(baseline) === resolve(out, 'bench.json')) {
    throw new VgpuError('USAGE', `--out would overwrite the baseline ${baseline}. Give another folder.`);
  }
  try {
    mkdirSync(out, { recursive: true });
    accessSync(out, constants.W_OK);
  } catch (error) {
    const { code } = error as NodeJS.ErrnoException;
    throw new VgpuError('USAGE', `${out} is not a folder that can be written (${code}). Give another to --out.`);
  }
}

async function bench(options: Options): Promise<void> {
  const { benchPassed, readBaseline, runBench } = await import('../../diagnostics/bench');
  const { benchText } = await import('../render/bench');
  const { benchFiles } = await import('../render/bench-files');
  const { out, simulate, only, wide, rounds, peer: peers, timeout: timeoutSeconds } = options;
  const baseline = options.baseline === undefined ? undefined : readBaseline(options.baseline);
  if (out !== undefined) prepareFolder(out, options.baseline);
  const onRow = (title: string, index: number, count: number): void => note(`[${index + 1}/${count}] ${title}`);
  const result = await interruptible((signal) =>
    runBench({ simulate, peers, only, wide, rounds, timeoutSeconds, baseline, signal, onRow }),
  );

  if (out !== undefined) for (const { file, text } of benchFiles(result)) writeFileSync(join(out, file), text);
  printResult(options, result, benchText);
  if (!benchPassed(result)) process.exitCode = 1;
}

export function define(command: Command): void {
  const addPath = (path: string, paths: string[] = []): string[] => [...paths, path];
  const addNames = (text: string, names: string[] = []): string[] => [...names, ...text.split(',')];
  addSimulateOption(addJsonOption(command))
    .description('measure what the shim costs and whether it holds, beside other shims')
    .option('--peer <path>', "another shim's library, such as HAMi-core's or vgpu-manager's (repeatable)", addPath)
    .option('--baseline <file>', 'fail on a regression from this earlier --json result')
    .option('--out <dir>', 'also write bench.json, bench.md and bench.svg there')
    .option('--wide', 'add every other hook, and the extreme sizes')
    .option('--only <rows>', 'only these rows or sections, with commas between; live-* is a prefix', addNames)
    .option('--list', 'list the rows, and measure nothing')
    .option('--rounds <count>', 'measurements of each shim in each row (default: 9; fewer in slow rows)', Number)
    .option('--timeout <seconds>', 'after which a measurement has hung (default: 30; more in slow rows)', Number)
    .action((options: Options) => (options.list ? list(options) : bench(options)));
}
