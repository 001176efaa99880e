// Records the profile of CUDA's first device. docs/profiles.md says what is measured, and how.
import { VgpuError } from '../../core/errors';
import { preloadedShims } from '../../core/target/shim';
import { cleanEnvironment, keepCardAwake, type Sandbox, settlesWithin, withSandbox } from '../../harness';
import { PROFILE_FORMAT, type Profile } from '../../harness/simulator';
import { arrays } from './measurements/arrays';
import { capture } from './measurements/capture';
import { card } from './measurements/card';
import { checkpoint } from './measurements/checkpoint';
import { contextEnd, contexts } from './measurements/contexts';
import { modules, slicing } from './measurements/kernels';
import { linear, managed, nullArguments } from './measurements/linear';
import { lookUps } from './measurements/look-ups';
import { nvmlQueries, nvmlStart } from './measurements/nvml';
import { crossFrees, graphs, pools } from './measurements/pools';
import { system } from './measurements/system';
import { sharing, virtual } from './measurements/virtual';
import { type Measurement, Processes } from './processes';
import { Recorder } from './recorder';

/** In order. Later ones use the knobs that earlier ones found. A checkpoint may hang the driver, so it comes last. */
export const MEASUREMENTS: Record<string, Measurement> = {
  card,
  contexts,
  linear,
  nullArguments,
  arrays,
  pools,
  crossFrees,
  graphs,
  virtual,
  contextEnd,
  capture,
  lookUps,
  nvmlQueries,
  nvmlStart,
  managed,
  sharing,
  system,
  modules,
  slicing,
  checkpoint,
};

export interface ProbeOptions {
  /** Default: `process.env`. Whatever loads or configures a shim is left out. */
  env?: NodeJS.ProcessEnv;
  signal?: AbortSignal;
  /** Called after each measurement, with a profile that the simulator can already load. */
  onProgress?: (partial: Profile) => void | Promise<void>;
  /** For each measurement; the first has twice this, since it may have to wake the card. Default: 15 s. */
  timeoutMs?: number;
  /** For all of them. Default: 110 s, which leaves time to end their processes within two minutes. */
  budgetMs?: number;
}

/** A process that is stuck inside the driver can't be killed, and is left behind after this long. */
const KILL_WAIT_MS = 3000;

/** Variables that change what is measured. */
const DRIVER_SETTING = /^(CUDA_(MODULE_\w+|LAUNCH_BLOCKING|MANAGED_FORCE_DEVICE_ALLOC)|VGPU_(?!SIM_)\w+)$/;

function bareEnvironment(given: NodeJS.ProcessEnv): NodeJS.ProcessEnv {
  const kept = cleanEnvironment(given, 'preloads', 'settings', DRIVER_SETTING);
  // Starting the driver takes time for each card that it sees. Its compiler's cache would write in the home folder.
  const env = { CUDA_VISIBLE_DEVICES: '0', ...kept, CUDA_CACHE_DISABLE: '1' };
  const [forced] = preloadedShims(env);
  if (!forced) return env;
  const problem = `/etc/ld.so.preload loads ${forced.path} into every process, so the probe would measure that shim`;
  throw new VgpuError('USAGE', `${problem}. Run it in a container or on a machine that preloads none.`);
}

/** Whatever goes wrong is recorded. */
async function measure(measurement: Measurement, recorder: Recorder, sandbox: Sandbox, ms: number): Promise<void> {
  const work = measurement(new Processes(sandbox), recorder);
  if (!(await settlesWithin(work, ms))) return recorder.finish('timed out');
  return work.then(
    () => recorder.finish('done'),
    (error: Error) => recorder.finish('failed', error.message),
  );
}

/** Throws `NO_DRIVER` if no card answers, `USAGE` if a shim can't be left out, or the signal's reason. */
export async function runProbe(options: ProbeOptions = {}): Promise<Profile> {
  const { signal, onProgress, timeoutMs = 15_000, budgetMs = 110_000 } = options;
  signal?.throwIfAborted();
  const setup = { env: bareEnvironment(options.env ?? process.env), inherit: true, killWaitMs: KILL_WAIT_MS, signal };
  const deadline = performance.now() + budgetMs;
  const profile: Profile = {
    format: PROFILE_FORMAT,
    name: '',
    origin: 'recorded',
    description: '',
    cardBytes: 0,
    knobs: {},
  };
  return withSandbox(setup, async (keeper) => {
    keepCardAwake(keeper);
    for (const [name, measurement] of Object.entries(MEASUREMENTS)) {
      const recorder = new Recorder(profile, name);
      const keptForLastMs = measurement === checkpoint ? 0 : Math.min(timeoutMs, budgetMs / 4);
      const ownMs = measurement === card ? 2 * timeoutMs : timeoutMs;
      const allowedMs = Math.min(ownMs, deadline - keptForLastMs - performance.now());
      if (allowedMs > 0) await withSandbox(setup, (sandbox) => measure(measurement, recorder, sandbox, allowedMs));
      else recorder.finish('not run', 'the probe had no time left');
      signal?.throwIfAborted();
      if (!profile.cardBytes) {
        const why = profile.measurements?.[name]?.error ?? 'the driver did not answer in time';
        throw new VgpuError('NO_DRIVER', `An NVIDIA GPU can't be used (${why}). Run this where there is one.`);
      }
      await onProgress?.(structuredClone(profile));
    }
    return profile;
  });
}
