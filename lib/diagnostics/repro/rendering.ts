// The two repros of what Isaac Sim's renderer does.
import { VgpuError } from '../../core/errors';
import { withCard, workloadArguments } from '../../harness';
import { rtxArguments, SOFTWARE_VULKAN_FIX } from '../../harness/vulkan';
import { checkWhole } from '../options';
import type { ReproOptions, ReproResult } from './result';
import { runWorkload, type WorkloadPlan } from './workload';

export interface RtxReproOptions extends ReproOptions {
  /** How many times to run into the limit and back. */
  rounds?: number;
}

export interface OptixReproOptions extends RtxReproOptions {
  /** Denoisers at once. Default 8. */
  threads?: number;
}

const MAX_ROUNDS = 1_000_000;
const MAX_THREADS = 256;

/** Makes, sets up and destroys OptiX denoisers from many threads, near a limit. Simulated, it replays their driver calls. */
export async function reproOptix(options: OptixReproOptions = {}): Promise<ReproResult> {
  const threads = checkWhole('threads', options.threads ?? 8, 1, MAX_THREADS);
  const rounds = checkWhole('rounds', options.rounds ?? 8, 1, MAX_ROUNDS);
  const workload: WorkloadPlan = {
    name: 'optix',
    threads,
    args: ({ limitBytes, seed }) =>
      workloadArguments({ replay: options.simulate ? 1 : 0, limit: limitBytes, seed, threads, rounds }),
    counts: ({ denoisers }) => ({ denoisers }),
    // Turns off OptiX's cache on disk, which the denoiser has no use for.
    env: { OPTIX_CACHE_MAXSIZE: '0' },
    notes: options.simulate ? ["OptiX's driver calls were replayed: OptiX itself did not run."] : [],
  };
  return withCard(options, (sandbox) => runWorkload(sandbox, workload, options));
}

/** Builds a Vulkan scene that shares buffers with CUDA, into a limit and back. Simulated, it uses software Vulkan. */
export async function reproRtx(options: RtxReproOptions = {}): Promise<ReproResult> {
  const rounds = checkWhole('rounds', options.rounds ?? 3, 1, MAX_ROUNDS);
  const workload: WorkloadPlan = {
    name: 'rtx',
    threads: 1,
    args: ({ card, limitBytes, seed }) => rtxArguments('run', { device: card.uuid, limitBytes, seed, rounds }),
    counts: ({ targets, structures, shared }) => ({
      renderTargets: targets,
      accelerationStructures: structures,
      sharedBuffers: shared,
    }),
    notes: options.simulate ? ["Vulkan was Mesa's software driver."] : [],
  };
  return withCard({ ...options, vulkan: true }, (sandbox, mayHaveVulkan) => {
    if (!mayHaveVulkan)
      throw new VgpuError('NO_DRIVER', `the simulator has no Vulkan of its own. ${SOFTWARE_VULKAN_FIX}`);
    return runWorkload(sandbox, workload, options);
  });
}
