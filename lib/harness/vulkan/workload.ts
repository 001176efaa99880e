import { execFile } from 'node:child_process';
import { VgpuError } from '../../core/errors';
import { workloadPath } from '../../core/paths';

export interface RtxDevice {
  event: 'device';
  name: string;
  /** As `GPU-…`. */
  uuid: string;
  nvidia: boolean;
  /** Whether the loader lists our layer. */
  layer: boolean;
  rayTracing: boolean;
  /** Of the largest device-local heap. Budget and usage are null without `VK_EXT_memory_budget`. */
  heapBytes: number;
  budgetBytes: number | null;
  usageBytes: number | null;
}

export interface RtxProgress {
  event: 'progress';
  done: number;
  total: number;
}

export interface RtxNote {
  event: 'note';
  text: string;
}

export interface RtxCost {
  event: 'cost';
  allocateAndFreeNs: number;
  /** The libraries that the device's `vkAllocateMemory`, which we hook, and `vkQueueSubmit`, which we don't, lie in. */
  allocateIn: string;
  submitIn: string;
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

export type RtxEvent = RtxDevice | RtxProgress | RtxNote | RtxCost | RtxResult;

/** The scene; one allocation within the limit and one past it; the time of allocate-and-free; the devices. */
export type RtxMode = 'run' | 'probe' | 'cost' | 'list';

export interface RtxOptions {
  /** A UUID. By default the first NVIDIA device, or else the first. */
  device?: string;
  /** The limit that should hold. By default the heap's size. */
  limitBytes?: number;
  seed?: number;
  rounds?: number;
  /** Runs OptiX's denoiser, or a replay of its driver calls, in the same process as the scene. */
  denoiser?: 'replay' | 'optix';
  /** How many allocate-and-free pairs `cost` times in each batch. */
  pairs?: number;
}

export interface RtxRunOptions extends RtxOptions {
  /** The whole environment. Default: this process's. */
  env?: NodeJS.ProcessEnv;
  timeoutMs?: number;
}

export interface RtxReport {
  devices: RtxDevice[];
  notes: string[];
  cost?: RtxCost;
  /** A crash or a hang is a failure whose reason says so. */
  result: RtxResult;
  stderr: string;
}

/** The arguments for `workloadPath('rtx')`. */
export function rtxArguments(mode: RtxMode, options: RtxOptions = {}): string[] {
  const { device, limitBytes: limit, seed, rounds, denoiser, pairs } = options;
  const given = Object.entries({ device, limit, seed, rounds, denoiser, pairs });
  return [mode, ...given.flatMap(([name, value]): string[] => (value === undefined ? [] : [`--${name}=${value}`]))];
}

/** Undefined for a line that is not the workload's: drivers and layers write to its stdout too. */
export function parseRtxEvent(line: string): RtxEvent | undefined {
  return /^\{"event":".*\}$/.test(line) ? JSON.parse(line) : undefined;
}

function unfinished(reason: string): RtxResult {
  const counts = { peakBytes: 0, refusals: 0, targets: 0, structures: 0, shared: 0, denoisers: 0 };
  return { event: 'result', verdict: 'fail', reason, ...counts };
}

/** Runs the Vulkan workload to its end. */
export function runRtx(mode: RtxMode, options: RtxRunOptions = {}): Promise<RtxReport> {
  const { env, timeoutMs = 60_000 } = options;
  const program = workloadPath('rtx');
  const how = { env, timeout: timeoutMs, killSignal: 'SIGKILL', maxBuffer: Number.POSITIVE_INFINITY } as const;
  return new Promise((resolve, reject): void => {
    execFile(program, rtxArguments(mode, options), how, (error, stdout, stderr): void => {
      if (typeof error?.code === 'string') {
        reject(new VgpuError('FAILED', `${program} can't run (${error.code}). Build it with: npm run build`));
        return;
      }
      const events = stdout.split('\n').map(parseRtxEvent);
      const ending = error?.killed
        ? `did not finish in ${timeoutMs / 1000} s`
        : error?.signal
          ? `was ended by ${error.signal}`
          : `exited with status ${error?.code ?? 0} and no result`;
      const result = error?.signal ? undefined : events.find((event) => event?.event === 'result');
      resolve({
        devices: events.filter((event) => event?.event === 'device'),
        notes: events.flatMap((event): string[] => (event?.event === 'note' ? [event.text] : [])),
        cost: events.find((event) => event?.event === 'cost'),
        result: result ?? unfinished(`the Vulkan workload ${ending}`),
        stderr,
      });
    });
  });
}

/** Tries a limit on one device: its heap figures, an allocation within the limit, and one past it. */
export function probeVulkan(options: RtxRunOptions = {}): Promise<RtxReport> {
  return runRtx('probe', options);
}

/** Empty where there is no loader or driver. */
export async function listVulkanDevices(env?: NodeJS.ProcessEnv): Promise<RtxDevice[]> {
  return (await runRtx('list', { env })).devices;
}
