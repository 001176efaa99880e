import { listCards } from '../../../core/cards';
import { VgpuError } from '../../../core/errors';
import { shimPath } from '../../../core/paths';
import { cardOf, refuseToLeaveLimit, withCard } from '../../../harness';
import { identifyShim } from '../../../harness/peers';
import { memoryBytes } from '../../../quota/limits';
import type { ReproOptions, ReproResult, ReproVerdict } from '../result';
import { ELSEWHERE_FIX, seedOf, TIMEOUT_SECONDS } from '../workload';
import { PAGE } from './rounds';
import { runChurn } from './run';
import type { ChurnFailure, ChurnOptions } from './types';

export interface ChurnReproOptions
  extends Omit<ReproOptions, 'memory'>,
    Pick<ChurnOptions, 'processes' | 'threads' | 'seconds' | 'spread' | 'disturb'> {
  /** A card's limit is what its processes' contexts take, and this much more. */
  room?: string | number;
}

const SIMULATED_CARDS = 4;

function verdictOf(failure: ChurnFailure | undefined): ReproVerdict {
  if (!failure) return 'pass';
  return failure.kind === 'crash' || failure.kind === 'hang' ? failure.kind : 'fail';
}

/** Has many processes and threads allocate in every way under one tight limit, while some are killed and stopped. */
export async function reproChurn(options: ChurnReproOptions = {}): Promise<ReproResult> {
  const { processes, threads, seconds, spread, disturb, signal, room, timeoutSeconds = TIMEOUT_SECONDS } = options;
  if (spread && options.device !== undefined) throw new VgpuError('USAGE', 'give only one of spread and device');
  refuseToLeaveLimit(options, 'this repro', ELSEWHERE_FIX);
  const seed = seedOf(options);
  const shim = options.shim === undefined ? shimPath : identifyShim(options.shim).path;

  return withCard({ ...options, simulatedCards: spread ? SIMULATED_CARDS : 1 }, async (sandbox) => {
    const card = await cardOf(sandbox);
    const roomBytes = room === undefined ? undefined : (memoryBytes(room, card.totalBytes ?? 0) ?? 0);
    if (roomBytes !== undefined && roomBytes < PAGE)
      throw new VgpuError('USAGE', 'room must be a size of 2MiB or more, such as 512MiB');
    const { env } = sandbox.target;
    // Each process is given its card by UUID, which would reach past the ones that the caller has chosen.
    if (spread && env.CUDA_VISIBLE_DEVICES !== undefined && listCards(sandbox.target).length > 1) {
      throw new VgpuError(
        'USAGE',
        'spread uses every card, but CUDA_VISIBLE_DEVICES picks some. Unset it, or use one card.',
      );
    }

    const started = performance.now();
    const onProgress = (fraction: number): void => options.onProgress?.(fraction, 1);
    const settings = { processes, threads, seconds, spread, disturb, roomBytes, timeoutSeconds };
    const result = await runChurn({ ...settings, env, seed, shim, device: card.index, signal, onProgress });
    const [failure] = result.failures;
    const [reason = '', ...output] = failure?.message.split('\n') ?? [];
    const { rounds, granted, kills, stops, cards } = result;
    const notes: string[] = [];
    if (cards.length > 1)
      notes.push(`The limit is that of each of ${cards.length} cards, and the peak that of the fullest.`);
    if (!result.allocators.includes('managed'))
      notes.push('Managed memory was left out, as the threads could ask for more of it than the card has free.');
    return {
      repro: 'churn',
      verdict: verdictOf(failure),
      reason,
      signal: failure?.signal ?? null,
      shim,
      seed,
      cards: cards.map(({ uuid }) => uuid),
      limitBytes: Math.max(...cards.map((each) => each.limitBytes)),
      peakBytes: Math.max(...cards.map((each) => each.mostHeldBytes)) || null,
      refusals: result.refused,
      counts: { processes: result.processes, threadsEach: result.threads, rounds, allocations: granted, kills, stops },
      notes,
      output,
      seconds: Math.round(performance.now() - started) / 1000,
    };
  });
}
