// Runs a native workload under a shim and a limit, and judges it. No figure here comes from a shim.
import { randomInt } from 'node:crypto';
import type { Card } from '../../core/cards';
import { VgpuError } from '../../core/errors';
import { requireBuilt, shimPath, workloadPath } from '../../core/paths';
import { resolveTarget } from '../../core/target';
import { formatSize } from '../../core/text';
import {
  cardOf,
  describeEnding,
  type Ending,
  launchApart,
  MiB,
  type Peak,
  refuseToLeaveLimit,
  type Sandbox,
} from '../../harness';
import { identifyShim, type ShimGroup, shimGroup } from '../../harness/peers';
import type { RtxEvent, RtxResult } from '../../harness/vulkan';
import { memoryBytes } from '../../quota/limits';
import { checkWhole, timeoutMs } from '../options';
import type { ReproOptions, ReproResult } from './result';

export interface WorkloadPlan {
  name: 'optix' | 'rtx';
  /** How many allocate at once. */
  threads: number;
  args(run: { card: Card; limitBytes: number; seed: number }): string[];
  counts(result: RtxResult): Record<string, number>;
  env?: Record<string, string>;
  notes?: string[];
}

interface Shimmed {
  path: string;
  env?: NodeJS.ProcessEnv;
  group?: ShimGroup;
  notes: string[];
}

/** A real driver allocates some memory where no hook sees it, and a shim can only charge that afterwards. */
const UNSEEN_BYTES: number = 256 * MiB;
/** Only the driver knows whether a small block needs a new page, so a shim may try the call and then undo it. */
const PAGE_BYTES: number = 2 * MiB;
export const TIMEOUT_SECONDS = 120;
export const ELSEWHERE_FIX = 'Run it where there is no limit, or add --simulate.';
const OUTPUT_LINES = 10;
const OUTPUT_CHARACTERS = 4096;

export function seedOf({ seed }: ReproOptions): number {
  return checkWhole('seed', seed ?? randomInt(1e6), 0, 2 ** 32 - 1);
}

export function limitOn(card: Card, memory: string | number): number {
  const bytes = memoryBytes(memory, card.totalBytes ?? 0);
  if (!bytes) throw new VgpuError('USAGE', 'a repro needs a limit to run into: give --memory a size, such as 2GiB');
  if (card.freeBytes !== null && bytes > card.freeBytes) {
    const sizes = `${formatSize(card.freeBytes)} free, so a limit of ${formatSize(bytes)} would never be reached`;
    throw new VgpuError('FAILED', `card ${card.index} has ${sizes}. Lower --memory, or pick another --device.`);
  }
  return bytes;
}

function underShim(sandbox: Sandbox, shim: string | undefined, card: Card, limitBytes: number): Shimmed {
  const { preloaded } = resolveTarget(sandbox.target);
  if (shim === undefined) {
    const { env, notes } = launchApart(sandbox, limitBytes);
    return { path: preloaded ?? shimPath, env, notes };
  }
  const library = identifyShim(shim);
  refuseToLeaveLimit(sandbox.target, 'another shim', ELSEWHERE_FIX);
  const group = shimGroup(library, { folder: sandbox.folder, uuids: [card.uuid], memoryBytes: limitBytes });
  const notes = preloaded ? [`${preloaded} is preloaded here, and may act on the workload as well.`] : [];
  return { path: library.path, group, notes };
}

function verdictOf(
  ending: Ending,
  result: RtxResult | undefined,
  peak: Peak | null,
  mostBytes: number,
): Pick<ReproResult, 'verdict' | 'reason'> {
  const ended = `the workload ${describeEnding(ending)}`;
  if (ending.hung) return { verdict: 'hang', reason: ended };
  if (ending.signal) return { verdict: 'crash', reason: ended };
  if (!result) return { verdict: 'crash', reason: `${ended} before it had finished` };
  if (result.verdict === 'unavailable') throw new VgpuError('FAILED', `this repro can't run here: ${result.reason}`);
  if (result.verdict === 'fail') return { verdict: 'fail', reason: result.reason };
  if (ending.status !== 0) return { verdict: 'crash', reason: ended };
  if (peak?.of === 'process' && peak.bytes > mostBytes) {
    return {
      verdict: 'fail',
      reason: `the limit did not hold: the driver gave the workload ${formatSize(peak.bytes)}`,
    };
  }
  return { verdict: 'pass', reason: '' };
}

export async function runWorkload(
  sandbox: Sandbox,
  workload: WorkloadPlan,
  options: ReproOptions,
): Promise<ReproResult> {
  const seed = seedOf(options);
  const silenceMs = timeoutMs(options.timeoutSeconds ?? TIMEOUT_SECONDS);
  const card = await cardOf(sandbox);
  // Software Vulkan has a heap of 2 GiB, and a real context takes up to a third of that.
  const limitBytes = limitOn(card, options.memory ?? (sandbox.machine ? '1GiB' : '2GiB'));
  const argv = [requireBuilt(workloadPath(workload.name)), ...workload.args({ card, limitBytes, seed })];
  const shimmed = underShim(sandbox, options.shim, card, limitBytes);
  const notes = [...(workload.notes ?? []), ...shimmed.notes];

  const onLine = (line: RtxEvent): void => {
    if (line.event === 'progress') options.onProgress?.(line.done, line.total);
    if (line.event === 'note') notes.push(line.text);
  };
  const judge = sandbox.judge();
  await judge.watch(card.index);
  const { env, group } = shimmed;
  const child = sandbox.start(argv, { env, group, variables: workload.env, tree: true, silenceMs, onLine });
  judge.follow(child.pid);
  const ending = await child.ended;
  child.checkStarted();
  const peak = judge.peak(card.index);
  const result = child.lines.find((line) => line.event === 'result');

  const output = child.stderr.slice(-OUTPUT_CHARACTERS).split('\n').filter(Boolean).slice(-OUTPUT_LINES);
  // The dynamic loader only warns, and the workload would be judged with no shim at all.
  const unloaded = output.find((line) => line.includes(`'${shimmed.path}' from LD_PRELOAD cannot be preloaded`));
  if (unloaded) throw new VgpuError('FAILED', `the shim can't be loaded: ${unloaded}`);
  if (peak?.of === 'card')
    notes.push("NVML does not show the workload's process, so the peak is the whole card's growth, and is not judged.");

  const allowedBytes = workload.threads * PAGE_BYTES + (sandbox.machine ? 0 : UNSEEN_BYTES);
  const judged = verdictOf(ending, result, peak, limitBytes + allowedBytes);
  if (judged.verdict === 'pass' && peak?.of === 'process' && peak.bytes > limitBytes) {
    notes.push(
      `The peak was ${formatSize(peak.bytes - limitBytes)} over the limit, of the ${formatSize(allowedBytes)} allowed.`,
    );
  }
  return {
    repro: workload.name,
    ...judged,
    signal: ending.signal,
    shim: shimmed.path,
    seed,
    cards: [card.uuid],
    limitBytes,
    // Samples may miss the moment of the peak, and the workload knows what it held then.
    peakBytes: peak ? Math.max(peak.bytes, result?.peakBytes ?? 0) : null,
    refusals: result?.refusals ?? null,
    counts: (result && workload.counts(result)) ?? {},
    notes,
    output: judged.verdict === 'pass' ? [] : output,
    seconds: ending.seconds,
  };
}
