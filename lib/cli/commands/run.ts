import { join } from 'node:path';
import type { Command } from 'commander';
import { addon } from '../../core/addon';
import { VgpuError } from '../../core/errors';
import { packageRoot } from '../../core/paths';
import { safeText } from '../../core/text';
import { findPath } from '../../quota/groups/path';
import { type Bypass, findBypass } from '../../quota/launch/bypass';
import { findRefusalFile, watchersGoUnreaped } from '../../quota/launch/refusal-file';
import type { LaunchRecord } from '../../quota/launch/report';
import { type Caller, type Ending, execScript, readCaller } from '../../quota/launch/shell';
import type { EnvironmentOptions } from '../../quota/launch/types';
import { toVariables } from '../../quota/limits/values';
import { prepareJob } from '../../scheduling/request';
import type { PlacementOptions } from '../../scheduling/types';
import type { AfterRun } from '../after-run';
import { addLaunchOptions, commaSeparated } from '../options';
import { note, writeResult } from '../output';
import { checkOutput, clearOutput, type OutputFile } from '../output-file';

interface RunOptions extends EnvironmentOptions, PlacementOptions {
  report?: string;
  chart?: string;
  strict?: boolean;
}

function checkOutputs(options: RunOptions): { report: OutputFile | null; chart: OutputFile | null } {
  const report: OutputFile | null = options.report === undefined ? null : checkOutput(options.report, 'report');
  const chart: OutputFile | null = options.chart === undefined ? null : checkOutput(options.chart, 'chart');
  if (chart?.isRegular && !/\.svg$/i.test(options.chart ?? ''))
    throw new VgpuError(
      'USAGE',
      `the chart is an SVG picture, so give --chart a name that ends in .svg, not ${options.chart}`,
    );
  if (chart?.isRegular && chart.path === report?.path)
    throw new VgpuError('USAGE', `--report and --chart both name ${chart.path}; give each a file of its own`);
  return { report, chart };
}

/** The general limits of the command's groups, each over those of the group above it. */
function generalLimits({ place }: LaunchRecord): Record<string, string> {
  const entries = [...addon().environmentLimits(place.env), ...findPath(place).groups.flatMap(addon().getLimits)];
  return toVariables(entries.filter(({ card }) => card === null));
}

async function run(command: string[], options: RunOptions): Promise<void> {
  const [first = '', second] = command;
  if (second === '--' && /^[\d.]+\s*([kmgt]i?b?|%)$/i.test(first))
    throw new VgpuError('USAGE', `a limit needs its option here: vgpu-ctl run --memory ${first} -- COMMAND`);
  const caller: Caller = readCaller();
  const { report, chart } = checkOutputs(options);
  const measure: boolean = report !== null || chart !== null || options.strict === true;
  const { env, changes, group, notes, record, isLimited, queueVariables } = await prepareJob(
    { ...options, env: caller.env, measure, ownerPid: caller.pid },
    { timeMs: Number(process.env.VGPU_ARRIVAL_MS ?? performance.timeOrigin) },
  );

  if (options.simulate) note('simulated GPU: the command will not see a real card.');
  if (record.ledger === group.ledger && !queueVariables) {
    note(
      `running in group ${group.name}. To resize it: vgpu-ctl set-limit SIZE --group ${group.name}${options.simulate ? ' --simulate' : ''}`,
    );
  }
  for (const text of notes) note(text);

  const runWords: string[] = process.argv.slice(2, -command.length);
  const bypass: Bypass | undefined = findBypass({
    run: runWords.filter((word) => word !== '--'),
    command,
    env: caller.env,
    limits: () => generalLimits(record),
  });
  if (bypass) {
    note(`this command will not be limited: ${bypass.why}. Use this form instead:`);
    process.stderr.write(`  ${safeText(bypass.instead)}\n`);
  }

  const closes: boolean = measure || (isLimited && !watchersGoUnreaped());
  const refusalFile: string | null = closes ? findRefusalFile(env, caller.pid) : null;
  const job: AfterRun = { record, report, chart, strict: !!options.strict, refusalFile };
  const afterRun: string[] = [process.execPath, join(packageRoot, 'dist', 'cli', 'after-run.js'), JSON.stringify(job)];
  const ending: Ending = {
    refusalFile,
    after: measure ? afterRun : [],
    ledger: record.ledger,
    variables: queueVariables ?? {},
  };
  const script: Buffer = execScript(caller, changes, runWords.length, ending);
  // Last, so that bad input costs no earlier report.
  for (const output of [report, chart]) if (output) clearOutput(output);
  writeResult(script);
}

export function define(command: Command): void {
  addLaunchOptions(command)
    .description("run a command under its group's limits, or with --memory or --compute under its own")
    .usage('[options] -- <command...>')
    .argument('<command...>', 'the program and its arguments')
    .option(
      '--reserve <size>',
      'wait until a card has this much room, and keep it; also the limit, unless --memory is higher',
    )
    .option('--device <cards>', 'only these cards, by index or UUID, with commas', commaSeparated)
    .option('--cards <count>', 'reserve on this many cards, all at once')
    .option('--wait <time>', 'give up after this long in the queue, such as 10m, with status 124')
    .option('--preemptible', 'give way to a job of higher priority, and end with status 75')
    .option('--grace <time>', 'how long it then has between SIGTERM and SIGKILL (default: 30s)')
    .option('--report <file>', 'at the end, write peaks, refusals and a suggested limit there as JSON (- for stdout)')
    .option('--chart <file.svg>', 'at the end, draw memory use over time there')
    .option('--strict', 'fail if an allocation was refused, the limit was passed, or the shim never saw the GPU')
    .passThroughOptions()
    .action(run);
}
