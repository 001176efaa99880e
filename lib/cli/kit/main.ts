// The entry point behind the kit's `run`.
import { constants } from 'node:os';
import { join, resolve } from 'node:path';
import { Argument } from 'commander';
import { VgpuError } from '../../core/errors';
import { DEFAULT_MINUTES } from '../../diagnostics/kit/budget';
import { runKit } from '../../diagnostics/kit/run';
import { type KitOptions, STAGE_NAMES, type StageName, type Verdict } from '../../diagnostics/kit/types';
import { checkWhole } from '../../diagnostics/options';
import { commaSeparated, repeated } from '../options';
import { closeLostTerminals, print, reportError } from '../output';
import { newProgram } from '../program';
import { describeCheck, describeSetting, describeStage, summarise } from '../render/kit';
import { STOP_SIGNALS } from '../signals';

const INCOMPLETE = 3;
const LEAST_MINUTES = 0.2;
const MOST_MINUTES = 1440;
const STAGE_OPTIONS: [StageName, (keyof KitOptions)[]][] = [
  ['scenarios', ['shards']],
  ['bench', ['rows', 'rounds', 'wide', 'peer', 'baseline']],
];

function checked(names: StageName[], options: KitOptions): KitOptions {
  const { out, simulate, profile, minutes, rounds } = options;
  if (!out || out.startsWith('--')) throw new VgpuError('USAGE', '--out needs a folder, such as: --out results');
  if (!(minutes >= LEAST_MINUTES && minutes <= MOST_MINUTES))
    throw new VgpuError('USAGE', `--minutes must be a number from ${LEAST_MINUTES} to ${MOST_MINUTES}`);
  if (rounds !== undefined) checkWhole('--rounds', rounds, 1, 1000);
  if (profile !== undefined && !simulate) throw new VgpuError('USAGE', "--profile is the simulator's: add --simulate");
  for (const [stage, stageOptions] of STAGE_OPTIONS) {
    const misplaced = stageOptions.find((option) => options[option] !== undefined && !names.includes(stage));
    if (misplaced) throw new VgpuError('USAGE', `--${misplaced} is for the ${stage} stage: name that too`);
  }
  return { ...options, profile: simulate ? (profile ?? 'h100') : undefined };
}

function exitStatus(names: StageName[], verdicts: Verdict[], simulated: boolean): number {
  if (verdicts.includes('failed')) return 1;
  const isMissing = (verdict: Verdict, index: number): boolean =>
    verdict === 'cut off' || (verdict === 'not run' && !(simulated && names[index] === 'frameworks'));
  return verdicts.some(isMissing) ? INCOMPLETE : 0;
}

async function main(given: StageName[], options: KitOptions): Promise<void> {
  const names = STAGE_NAMES.filter((name) => !given.length || given.includes(name));
  const python = process.env.VGPU_TEST_PYTHON;
  if (python?.includes('/')) process.env.VGPU_TEST_PYTHON = resolve(python);

  const interrupt = new AbortController();
  const listen = (): AbortSignal => {
    for (const name of STOP_SIGNALS) process.on(name, () => interrupt.abort(name));
    return interrupt.signal;
  };
  const verdicts = await runKit(names, checked(names, options), {
    worker: join(__dirname, 'worker.js'),
    listen,
    summarise,
    onStart: (results) => print(describeSetting(results)),
    onStageStart: ({ stage, budgetMs }) => print(`${stage}: up to ${Math.round(budgetMs / 1000)} s`),
    onFailure: (check) => print(`  ${describeCheck(check)}`),
    onStageEnd: (stage, record) => print(`${stage}: ${describeStage(record)}`),
  });
  print(`The results are in ${options.out}. Start with summary.md.`);
  const by: NodeJS.Signals | undefined = interrupt.signal.reason;
  process.exit(by ? 128 + constants.signals[by] : exitStatus(names, verdicts, options.simulate === true));
}

// The results are in the files, so the run goes on if stdout is closed.
process.stdout.on('error', (): void => {});
process.on('exit', closeLostTerminals);

newProgram('run')
  .description("Try vgpu-ctl on this machine's first NVIDIA GPU, and record what happens.")
  .addArgument(
    new Argument('[stage...]', 'the stages to run, always in this order; by default all').choices(STAGE_NAMES),
  )
  .requiredOption('--out <dir>', 'the folder for the results: a new one, or one that holds other stages')
  .option('--simulate', 'use the simulator in place of a GPU')
  .option('--profile <name>', "the simulator's profile, by name or path (default: h100)")
  .option('--minutes <n>', 'end within this time', Number, DEFAULT_MINUTES)
  .option('--shards <names>', 'scenarios: only these shards, with commas between', commaSeparated)
  .option('--rows <names>', 'bench: only these rows or sections, with commas between', commaSeparated)
  .option('--rounds <n>', 'bench: measurements of each shim in each row (default: 3)', Number)
  .option('--wide', 'bench: add every other hook, and the extreme sizes')
  .option('--peer <path>', "bench: another shim's library (repeatable)", (path: string, earlier?: string[]) =>
    repeated(resolve(path), earlier),
  )
  .option('--baseline <file>', 'bench: fail on a regression from this earlier bench.json')
  .action(main)
  .parseAsync()
  .catch((error: unknown) => process.exit(reportError(error)));
