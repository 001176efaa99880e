// The Vulkan workload, cuda-shim/workloads/rtx: its options, and what it reports.
import { VgpuError } from '../../core/errors';
import { workloadPath } from '../../core/paths';
import { describeEnding } from '../child';
import { Workload, workloadArguments } from '../workload';

export interface RtxDevice {
  event: 'device';
  name: string;
  /** As `GPU-…`. */
  uuid: string;
  nvidia: boolean;
  /** Of the largest device-local heap. Budget and usage are null without `VK_EXT_memory_budget`. */
  heapBytes: number;
  budgetBytes: number | null;
  usageBytes: number | null;
}

export interface RtxResult {
  event: 'result';
  verdict: 'pass' | 'fail' | 'unavailable';
  /** Empty on a pass. */
  reason: string;
  /** The most that the workload's own allocations came to. */
  peakBytes: number;
  refusals: number;
  targets: number;
  structures: number;
  shared: number;
  denoisers: number;
}

export type RtxEvent =
  | RtxDevice
  | RtxResult
  | { event: 'cost'; ns: number }
  | { event: 'progress'; done: number; total: number }
  | { event: 'note'; text: string };

/** The scene; one allocation within the limit and one past it; the time of allocate-and-free; that of a submission; the devices. */
export type RtxMode = 'run' | 'probe' | 'cost' | 'submit' | 'list';

interface RtxOptions {
  /** A UUID. By default the first NVIDIA device, or else the first. */
  device?: string;
  /** The limit that should hold. By default the heap's size. */
  limitBytes?: number;
  seed?: number;
  rounds?: number;
  /** Runs OptiX's denoiser, or a replay of its driver calls, in the same process as the scene. */
  denoiser?: 'replay' | 'optix';
  /** The whole environment. Default: this process's. */
  env?: NodeJS.ProcessEnv;
  timeoutMs?: number;
}

interface RtxReport {
  devices: RtxDevice[];
  notes: string[];
  /** A crash or a hang is a failure whose reason says so. */
  result: RtxResult;
  stderr: string;
}

/** The arguments for `workloadPath('rtx')`. */
export function rtxArguments(mode: RtxMode, options: RtxOptions = {}): string[] {
  const { device, limitBytes: limit, seed, rounds, denoiser } = options;
  return [mode, ...workloadArguments({ device, limit, seed, rounds, denoiser })];
}

/** Runs the Vulkan workload to its end. */
export async function runRtx(mode: RtxMode, options: RtxOptions = {}): Promise<RtxReport> {
  const { env, timeoutMs = 60_000 } = options;
  const program = workloadPath('rtx');
  const workload = new Workload<RtxEvent>([program, ...rtxArguments(mode, options)], { env, timeoutMs });
  const ending = await workload.ended;
  const { lines, stderr, startError } = workload;
  if (startError)
    throw new VgpuError('FAILED', `${program} can't run (${startError.code}). Build it with: npm run build`);

  const hasExited = ending.status !== null;
  const how = ending.hung ? `did not finish in ${timeoutMs / 1000} s` : describeEnding(ending);
  const reason = `the Vulkan workload ${how}${hasExited ? ' and no result' : ''}`;
  const counts = { peakBytes: 0, refusals: 0, targets: 0, structures: 0, shared: 0, denoisers: 0 };
  const result = hasExited ? lines.find((line) => line.event === 'result') : undefined;
  return {
    devices: lines.filter((line) => line.event === 'device'),
    notes: lines.flatMap((line) => (line.event === 'note' ? line.text : [])),
    result: result ?? { event: 'result', verdict: 'fail', reason, ...counts },
    stderr,
  };
}

/** Empty where there is no loader or driver. */
export async function listVulkanDevices(env?: NodeJS.ProcessEnv): Promise<RtxDevice[]> {
  return (await runRtx('list', { env })).devices;
}
