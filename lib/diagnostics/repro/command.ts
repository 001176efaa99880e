import { mkdtempSync, rmdirSync, rmSync, statSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { VgpuError } from '../../core/errors';
import { makeFolders } from '../../core/folders';
import { resolveTarget } from '../../core/target';
import { Child, cleanEnvironment, type Ending, refuseToLeaveLimit } from '../../harness';
import { type EnvironmentOptions, prepareLaunch } from '../../quota/launch';
import { findBypass } from '../../quota/launch/bypass';
import { checkWhole, timeoutMs } from '../options';
import { classify, findSigns } from './classify';
import { type ComparedRun, type Comparison, compareRuns } from './comparison';

export interface CommandReproOptions extends EnvironmentOptions {
  /** Runs with the shim, and as many without. Default 10. */
  runs?: number;
  /** A longer run is a hang. Without this, one that writes nothing for ten minutes is. */
  timeoutSeconds?: number;
  /** Where to make the folder for failing runs' logs. Default: the working directory. */
  logs?: string;
  /** Lets the runs without the shim leave the limit of the container that this is called in. */
  leaveLimit?: boolean;
  /** Stops early. The report then covers the runs that had ended. */
  signal?: AbortSignal;
  /** Told at once of what bears on the runs to come. The result's `notes` repeat it. */
  onWarning?: (note: string) => void;
  onRun?: (run: CommandRun, total: number) => void;
}

export interface CommandRun extends Ending, ComparedRun {
  /** From 1, in the order of running. */
  number: number;
  evidence: string;
  /** These two are null without the shim. The peak is that of the fullest card. */
  refusals: number | null;
  peakBytes: number | null;
  /** Null for a clean run, whose log is not kept. */
  log: string | null;
}

export interface CommandRepro extends Comparison {
  command: string[];
  runs: CommandRun[];
  interrupted: boolean;
  /** Null if no log was kept. */
  logFolder: string | null;
  notes: string[];
}

const MAX_RUNS = 10_000;
const SILENCE_MS = 600_000;

function makeLogFolder(parent: string): string {
  try {
    makeFolders(parent);
    return mkdtempSync(join(parent, 'vgpu-repro-'));
  } catch (cause) {
    const { code } = cause as NodeJS.ErrnoException;
    throw new VgpuError('USAGE', `can't keep logs in ${parent} (${code}); name another folder with --logs`, { cause });
  }
}

/** Runs a command again and again, with and without the shim, and compares how the runs end. */
export async function reproCommand(
  command: readonly string[],
  options: CommandReproOptions = {},
): Promise<CommandRepro> {
  if (!command[0]) throw new VgpuError('USAGE', 'give the command to run, after --');
  const total = 2 * checkWhole('runs', options.runs ?? 10, 1, MAX_RUNS);
  const { timeoutSeconds, signal } = options;
  const whenHung = timeoutSeconds === undefined ? { silenceMs: SILENCE_MS } : { timeoutMs: timeoutMs(timeoutSeconds) };
  if (!options.leaveLimit) {
    refuseToLeaveLimit(options, 'the runs without the shim', 'If the card can spare the memory, add --leave-limit.');
  }
  const target = resolveTarget(options);
  const logFolder = makeLogFolder(resolve(options.logs ?? '.'));
  const notes = new Set<string>();
  const runs: CommandRun[] = [];
  let sawGpu = false;

  function warn(note: string): void {
    if (!notes.has(note)) options.onWarning?.(note);
    notes.add(note);
  }

  async function runOnce(number: number, shim: boolean): Promise<CommandRun> {
    signal?.throwIfAborted();
    const launch = shim ? prepareLaunch({ ...options, measure: true }) : undefined;
    const log = join(
      logFolder,
      `${String(number).padStart(String(total).length, '0')}-${shim ? 'with' : 'without'}-shim.log`,
    );
    for (const note of launch?.notes ?? []) warn(note);
    let keepLog = false;
    try {
      // Python holds back what it writes to a file, and a crash would lose it.
      const env = { PYTHONUNBUFFERED: '1', ...(launch?.env ?? cleanEnvironment(target.env, 'shims')) };
      // A crash that our own SIGTERM sets off is not why it hung.
      let ownBytes: number | undefined;
      const onHang = (): void => {
        ownBytes = statSync(log).size;
      };
      const child = new Child(command, { env, log, unattended: true, tree: true, signal, onHang, ...whenHung });
      const ending = await child.ended;
      signal?.throwIfAborted();
      child.checkStarted();
      const report = launch?.report();
      const counts = report && {
        refusals: report.refusals,
        driverOutOfMemory: report.cards.reduce((sum, card) => sum + card.driverOutOfMemory, 0),
      };
      const signs = await findSigns(log, ownBytes);
      const verdict = classify(ending, signs, counts ?? null);
      const apparent = classify(ending, signs, counts ? { ...counts, driverOutOfMemory: 0 } : null);
      sawGpu ||= report?.sawGpu === true;
      keepLog = verdict.outcome !== 'clean';
      const peakBytes = report ? Math.max(0, ...report.cards.map((card) => card.peakBytes)) : null;
      return {
        number,
        shim,
        ...verdict,
        apparentOutcome: apparent.outcome,
        ...ending,
        refusals: counts?.refusals ?? null,
        peakBytes,
        log: keepLog ? log : null,
      };
    } finally {
      launch?.release();
      if (!keepLog) rmSync(log, { force: true });
    }
  }

  try {
    const leak = findBypass({ run: [], command, env: target.env, limits: () => ({}) });
    if (leak) warn(`the shim will not reach this command: ${leak.why}. Start repro command on the far side of it.`);
    for (let number = 1; number <= total; number++) {
      // With, without, without, with: each side goes first as often, so a cache that warms up favours neither.
      const run = await runOnce(number, number % 4 < 2);
      runs.push(run);
      options.onRun?.(run, total);
    }
  } catch (error) {
    if (!signal?.aborted) throw error;
  } finally {
    if (!runs.some((run) => run.log)) rmdirSync(logFolder);
  }

  const recovered = runs.filter((run) => run.outcome === 'clean' && run.refusals).length;
  if (recovered > 0) notes.add(`The limit refused an allocation in ${recovered} of the clean runs, which went on.`);
  if (runs.some((run) => run.outcome !== run.apparentOutcome))
    notes.add('Only the shim can see the driver refuse memory, so without it the same failure goes by another name.');
  if (!sawGpu && runs.length > 0)
    notes.add('No process used a GPU under the shim, so the quota was not put to the test.');
  return {
    command: [...command],
    ...compareRuns(runs),
    runs,
    interrupted: runs.length < total,
    logFolder: runs.some((run) => run.log) ? logFolder : null,
    notes: [...notes],
  };
}
