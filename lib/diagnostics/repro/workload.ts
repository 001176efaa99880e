// Runs a native workload under a shim and a limit, and judges it. No figure here comes from a shim's own books.
import { randomInt } from 'node:crypto';
import { open } from 'node:fs/promises';
import { join } from 'node:path';
import type { Card } from '../../core/cards';
import { VgpuError } from '../../core/errors';
import { shimPath, workloadPath } from '../../core/paths';
import { resolveTarget } from '../../core/target';
import { formatSize } from '../../core/text';
import { type Command, identifyShim, shimGroup } from '../../harness/peers';
import { parseRtxEvent, type RtxResult } from '../../harness/vulkan';
import { requireBuilt } from '../../quota/launch/library';
import { memoryBytes } from '../../quota/limits';
import { checkWhole, timeoutMs } from './checks';
import { refuseToLeaveLimit } from './enclosure';
import type { ReproOptions, ReproResult } from './result';
import { cardOf, launchApart, type Stage } from './stage';
import { describeEnding, type Ending, supervise } from './supervise';
import { type DriverPeak, watchCard } from './watch';

export interface Workload {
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
  command: Command;
  notes: string[];
  release(): void;
}

/** A real driver allocates some memory where no hook sees it, and a shim can only charge that afterwards. */
const UNSEEN_BYTES: number = 256 * 2 ** 20;
/** Only the driver knows whether a small block needs a new page, so a shim may try the call and then undo it. */
const PAGE_BYTES: number = 2 * 2 ** 20;
export const TIMEOUT_SECONDS = 120;
export const ELSEWHERE_FIX = 'Run it where there is no limit, or add --simulate.';
const OUTPUT_LINES = 10;
const OUTPUT_BYTES = 4096;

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

function underShim(stage: Stage, shim: string | undefined, card: Card, limitBytes: number, argv: string[]): Shimmed {
  const { preloaded } = resolveTarget(stage.target);
  if (shim === undefined) {
    const { env, notes, release } = launchApart(stage, limitBytes);
    return {
      path: preloaded ?? shimPath,
      command: { file: argv[0] as string, args: argv.slice(1), env },
      notes,
      release,
    };
  }
  const library = identifyShim(shim);
  refuseToLeaveLimit(stage.target, 'another shim', ELSEWHERE_FIX);
  const group = shimGroup(library, { folder: join(stage.folder, 'shim'), uuids: [card.uuid], memoryBytes: limitBytes });
  const notes = preloaded ? [`${preloaded} is preloaded here, and may act on the workload as well.`] : [];
  return { path: library.path, command: group.command(argv, stage.target.env), notes, release(): void {} };
}

async function lastLines(log: string): Promise<string[]> {
  const file = await open(log);
  try {
    const position = Math.max(0, (await file.stat()).size - OUTPUT_BYTES);
    const { buffer, bytesRead } = await file.read(Buffer.alloc(OUTPUT_BYTES), { position });
    return buffer.toString('utf8', 0, bytesRead).split('\n').filter(Boolean).slice(-OUTPUT_LINES);
  } finally {
    await file.close();
  }
}

function judge(
  ending: Ending,
  said: RtxResult | undefined,
  peak: DriverPeak | null,
  mostBytes: number,
): Pick<ReproResult, 'verdict' | 'reason'> {
  const ended = `the workload ${describeEnding(ending)}`;
  if (ending.hung) return { verdict: 'hang', reason: ended };
  if (ending.signal) return { verdict: 'crash', reason: ended };
  if (!said) return { verdict: 'crash', reason: `${ended} before it had finished` };
  if (said.verdict === 'unavailable') throw new VgpuError('FAILED', `this repro can't run here: ${said.reason}`);
  if (said.verdict === 'fail') return { verdict: 'fail', reason: said.reason };
  if (ending.status !== 0) return { verdict: 'crash', reason: ended };
  if (peak?.of === 'process' && peak.bytes > mostBytes) {
    return {
      verdict: 'fail',
      reason: `the limit did not hold: the driver gave the workload ${formatSize(peak.bytes)}`,
    };
  }
  return { verdict: 'pass', reason: '' };
}

export async function runWorkload(stage: Stage, workload: Workload, options: ReproOptions): Promise<ReproResult> {
  const seed = seedOf(options);
  const silenceMs = timeoutMs(options.timeoutSeconds ?? TIMEOUT_SECONDS);
  const card = await cardOf(stage);
  // Software Vulkan has a heap of 2 GiB, and a real context takes up to a third of that.
  const limitBytes = limitOn(card, options.memory ?? (stage.machine ? '1GiB' : '2GiB'));
  const argv = [requireBuilt(workloadPath(workload.name)), ...workload.args({ card, limitBytes, seed })];
  const shimmed = underShim(stage, options.shim, card, limitBytes, argv);
  const notes = [...(workload.notes ?? []), ...shimmed.notes];
  const log = join(stage.folder, 'stderr');

  let said: RtxResult | undefined;
  const onLine = (line: string): void => {
    const event = parseRtxEvent(line);
    if (event?.event === 'progress') options.onProgress?.(event.done, event.total);
    if (event?.event === 'note') notes.push(event.text);
    if (event?.event === 'result') said = event;
  };
  const watch = await watchCard(stage, card);
  let ending: Ending;
  let peak: DriverPeak | null;
  try {
    const command = { ...shimmed.command, env: { ...shimmed.command.env, ...workload.env } };
    ending = await supervise(command, { log, onLine, onStart: watch.follow, silenceMs, signal: options.signal });
  } finally {
    peak = watch.stop();
    shimmed.release();
  }

  const output = await lastLines(log);
  // The dynamic loader only warns, and the workload would be judged with no shim at all.
  const unloaded = output.find((line) => line.includes(`'${shimmed.path}' from LD_PRELOAD cannot be preloaded`));
  if (unloaded) throw new VgpuError('FAILED', `the shim can't be loaded: ${unloaded}`);
  if (peak?.of === 'card')
    notes.push("NVML does not show the workload's process, so the peak is the whole card's growth, and is not judged.");

  const allowedBytes = workload.threads * PAGE_BYTES + (stage.machine ? 0 : UNSEEN_BYTES);
  const judged = judge(ending, said, peak, limitBytes + allowedBytes);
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
    peakBytes: peak ? Math.max(peak.bytes, said?.peakBytes ?? 0) : null,
    refusals: said?.refusals ?? null,
    counts: (said && workload.counts(said)) ?? {},
    notes,
    output: judged.verdict === 'pass' ? [] : output,
    seconds: ending.seconds,
  };
}
