import type { Command } from 'commander';
import type { ChurnReproOptions } from '../../diagnostics/repro/churn/index';
import type { CommandReproOptions } from '../../diagnostics/repro/command';
import type { OptixReproOptions } from '../../diagnostics/repro/rendering';
import type { ReproResult } from '../../diagnostics/repro/result';
import { addJsonOption, addSimulateOption, type SharedOptions } from '../options';
import { note, printResult } from '../output';
import { describeRun, renderCommandRepro, renderRepro } from '../render/repro';
import { interruptibly } from '../signals';

type Parsed<Options> = Options & SharedOptions & { timeout?: number };
type WorkloadOptions = OptixReproOptions & ChurnReproOptions;
type Repro = (options: WorkloadOptions) => Promise<ReproResult>;

const MEMORY_HELP = 'the limit to run into (default: 2GiB, or 1GiB on the simulator)';

function showProgress(text: string): void {
  if (process.stderr.isTTY) process.stderr.write(`\r\x1b[K${text}`);
}

/** `load` is called only when the repro runs, so that help need not load the harness. */
function defineWorkload(command: Command, load: () => Promise<Repro>): Command {
  return addSimulateOption(addJsonOption(command))
    .option('--device <card>', "the card to use, by index or UUID (default: CUDA's first)")
    .option('--seed <n>', 'repeat the run with this seed (default: a random one)', Number)
    .option('--shim <path>', "try this library in place of ours, such as HAMi-core's libvgpu.so")
    .option('--timeout <seconds>', 'call it a hang after this long without progress (default: 120)', Number)
    .action((options: Parsed<WorkloadOptions>) =>
      interruptibly(async (signal) => {
        const label = `repro ${command.name()}`;
        const onProgress = (done: number, total: number): void =>
          showProgress(`${label}: ${Math.floor((100 * done) / total)}%`);
        showProgress(`${label}: starting`);
        const repro = await load();
        const reproOptions = { ...options, timeoutSeconds: options.timeout, signal, onProgress };
        const result = await repro(reproOptions).finally(() => showProgress(''));
        printResult(options, result, renderRepro);
        if (result.verdict !== 'pass') process.exitCode = 1;
      }),
    );
}

function defineCommand(command: Command): void {
  addSimulateOption(addJsonOption(command))
    .description('run your command repeatedly, with and without the shim, and compare how it ends')
    .argument('<command...>')
    .passThroughOptions()
    .option('--runs <n>', 'runs with the shim, and as many without (default: 10)', Number)
    .option('--memory <size>', 'the memory limit of the runs with the shim, as for run')
    .option('--compute <percent>', 'their compute limit')
    .option('--group <name>', 'their group')
    .option('--timeout <seconds>', 'call a longer run a hang (default: one that is silent for 10 minutes)', Number)
    .option('--leave-limit', 'in a container with a limit, let the runs without the shim leave it')
    .option('--logs <folder>', "where to make the folder for failing runs' logs (default: here)")
    .action((argv: string[], options: Parsed<CommandReproOptions>) =>
      interruptibly(async (signal) => {
        const { reproCommand } = await import('../../diagnostics/repro/command');
        const result = await reproCommand(argv, {
          ...options,
          timeoutSeconds: options.timeout,
          signal,
          onWarning: note,
          onRun: (run, total) => note(describeRun(run, total)),
        });
        if (result.runs.length > 0) printResult(options, result, renderCommandRepro);
        if (result.runs.some((run) => run.outcome !== 'clean')) process.exitCode = 1;
      }),
    );
}

export function define(command: Command): void {
  command.description('reproduce what breaks GPU shims, or your own failure').enablePositionalOptions();

  defineWorkload(command.command('optix'), async () => (await import('../../diagnostics/repro/rendering')).reproOptix)
    .description("make and destroy OptiX's denoiser from many threads, near the limit")
    .option('--memory <size>', MEMORY_HELP)
    .option('--threads <n>', 'denoisers at once (default: 8)', Number)
    .option('--rounds <n>', 'times to run into the limit and back (default: 8)', Number);

  defineWorkload(command.command('rtx'), async () => (await import('../../diagnostics/repro/rendering')).reproRtx)
    .description('build a ray-tracing scene through Vulkan, share it with CUDA, and run into the limit and back')
    .option('--memory <size>', MEMORY_HELP)
    .option('--rounds <n>', 'times to run into the limit and back (default: 3)', Number);

  defineWorkload(command.command('churn'), async () => (await import('../../diagnostics/repro/churn/index')).reproChurn)
    .description(
      'allocate in every way from many processes, kill and stop some, and check the charges against the driver',
    )
    .option('--processes <n>', 'processes (default: 8)', Number)
    .option('--threads <n>', 'threads in each (default: 4)', Number)
    .option('--seconds <n>', 'how long to go on (default: 10)', Number)
    .option('--room <size>', 'the limit is what the contexts take, and this (default: 512MiB or more)')
    .option('--spread', 'give the processes a card each, in turn, as ranks have')
    .option('--no-disturb', 'kill and stop no process');

  defineCommand(command.command('command'));
}
