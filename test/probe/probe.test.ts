// The probe on the simulator: it gives back the knobs that it ran under, and survives a driver that misbehaves.
import { execFileSync } from 'node:child_process';
import { existsSync, writeFileSync } from 'node:fs';
import { hostname, userInfo } from 'node:os';
import { join } from 'node:path';
import { describe, expect, type TestContext, test } from 'vitest';
import { packageRoot } from '../../lib/core/paths';
import { MEASUREMENTS, type ProbeOptions, runProbe } from '../../lib/diagnostics/probe';
import { lookUps } from '../../lib/diagnostics/probe/measurements/look-ups';
import { agreed } from '../../lib/diagnostics/probe/meters';
import { Processes } from '../../lib/diagnostics/probe/processes';
import { Recorder } from '../../lib/diagnostics/probe/recorder';
import { withSandbox } from '../../lib/harness';
import {
  type MachineOptions,
  PROFILE_NAMES,
  type Profile,
  type ProfileKnobs,
  readProfile,
} from '../../lib/harness/simulator';
import { plainMachine } from '../simulator/support';
import { eventually, GiB, KiB, MiB, realDriverDir, shim, someWindow, testEnvironment, withMounts } from '../support';

function probeOn(t: TestContext, options: MachineOptions = {}) {
  const { sim, folder } = plainMachine(t, options);
  const env = { ...testEnvironment(), ...sim.env };
  return { sim, folder, env, probe: (more: ProbeOptions = {}) => runProbe({ env, ...more }) };
}

/** Each measurement that did not end well, or found a misfit. */
const troubles = ({ measurements }: Profile) =>
  Object.entries(measurements!).flatMap(([name, { outcome, misfits }]) =>
    outcome === 'done' ? misfits.map((misfit) => `${name}: ${misfit}`) : `${name}: ${outcome}`,
  );

/** Only a reset of the card would show `energyRestarts`. A busy host can add to the host's times, but not take away. */
function expectKnobs(found: ProfileKnobs, given: ProfileKnobs) {
  const { energyRestarts, contextMs = 0, nvmlLatencyUs = 0, nvmlListUs = 0, ...exact } = given;
  expect(found).toMatchObject(exact);
  expect(found.contextMs).toBeGreaterThanOrEqual(contextMs);
  expect(found.nvmlLatencyUs).toBeGreaterThanOrEqual(nvmlLatencyUs / 2);
  expect(found.nvmlLatencyUs! + found.nvmlListUs!).toBeGreaterThanOrEqual((nvmlLatencyUs + nvmlListUs) / 2);
  // Only a mistake of units could pass these.
  expect(found.contextMs).toBeLessThan(contextMs + 10_000);
  expect(found.nvmlLatencyUs! + found.nvmlListUs!).toBeLessThan(500_000);
}

test.for(PROFILE_NAMES)('it gives back the profile %s', async (name, t) => {
  const { probe, sim } = probeOn(t, { profile: name });
  const [given, found] = [readProfile(name), await probe()];
  expect(troubles(found)).toEqual([]);
  expect(found).toMatchObject({ origin: 'recorded on the simulator', cardBytes: given.cardBytes });
  expectKnobs(found.knobs, given.knobs);
  expect(sim.truth().cards).toMatchObject([{ managedOverasks: 0, usedBytes: 0, nvmlOpen: false }]);
});

const ODD: ProfileKnobs = {
  cudaVersion: 12080,
  contextBytes: 77 * MiB,
  contextMs: 15,
  moduleBytes: 3 * MiB,
  firstLaunchBytes: 5 * MiB,
  lazyLoading: false,
  pageBytes: 256 * KiB,
  smallBytes: 70_001,
  grainBytes: 64,
  pitchBytes: 32,
  mappingSize: false,
  arrayRowBytes: 256,
  arrayRows: 16,
  arraySizeBytes: 4 * KiB,
  poolStepBytes: 6 * MiB,
  graphStepBytes: 2 * MiB,
  streamDeviceInCapture: true,
  poolQueryInCapture: true,
  checkpoint: false,
  sliceUs: 1234,
  nvmlPids: 'host',
  nvmlManaged: true,
  nvmlLatencyUs: 1500,
  processExtraBytes: 7 * MiB,
  cardExtraBytes: 0,
  events: false,
  utilization: false,
  recoveryAction: 'unsupported',
};

test.for<[string, ProfileKnobs]>([
  ['8 MiB pages under MPS', { pageBytes: 8 * MiB, smallBytes: 4 * MiB, nvmlPids: 'mps', contextBytes: 90 * MiB }],
  ['no shared pages, and no figures', { smallBytes: 0, nvmlPids: 'zero', arraySizeBytes: 1, contextBytes: 300 * MiB }],
  ['unified memory, and empty lists', { nvmlTotalBytes: 512 * MiB, nvmlPids: 'none', reservedBytes: 10 * MiB }],
  ['a sandbox’s PID', { nvmlPids: 'sandbox', sandboxPid: 77, sharedOwner: 'nobody' }],
  ['no memory queries', { nvmlMemory: false, nvmlPids: 'own', recoveryAction: 'reset' }],
])('it finds %s', async ([, knobs], t) => {
  const found = await probeOn(t, knobs).probe();
  expect([troubles(found), found.cardBytes]).toEqual([[], 24 * GiB]);
  expectKnobs(found.knobs, knobs);
});

test('a recorded profile names no machine, loads into the simulator, and is recorded again', async (t) => {
  const { probe, folder, sim } = probeOn(t, ODD);
  const first = await probe();
  expect(troubles(first)).toEqual([]);
  expectKnobs(first.knobs, ODD);
  const text = JSON.stringify(first);
  for (const secret of [sim.truth().cards[0]!.uuid.slice(4), folder, packageRoot]) expect(text).not.toContain(secret);
  for (const name of [hostname(), userInfo().username]) expect(text.match(/[\w.-]+/g)).not.toContain(name);

  const profile = join(folder, 'recorded.json');
  writeFileSync(profile, text);
  expect(readProfile(profile)).toEqual(first);
  expectKnobs((await probeOn(t, { profile }).probe()).knobs, first.knobs);
});

describe('a driver that misbehaves', () => {
  test('a failure, a crash and a hang are recorded, and the rest goes on', async (t) => {
    const attempt = async () => {
      const { probe, sim } = probeOn(t, { profile: 'h100' });
      sim.fault({ call: 'cuGraphUpload', fail: 999 });
      sim.fault({ call: 'cuArrayGetMemoryRequirements', action: 'kill' });
      sim.fault({ call: 'cuCheckpointProcessRestore', action: 'hang' });
      const partials: Profile[] = [];
      const found = await probe({ timeoutMs: 6000, onProgress: (partial) => void partials.push(partial) });
      return { sim, partials, found };
    };
    // On a slow machine, time can run out with no hang.
    const { sim, partials, found } = await someWindow(
      attempt,
      (each) =>
        each.sim.truth().faults[2]!.struck > 0 &&
        troubles(each.found).filter((line) => line.endsWith('timed out')).length < 2,
    );
    expect(troubles(found)).toEqual(['arrays: failed', 'graphs: failed', 'checkpoint: timed out']);
    expect(found.measurements).toMatchObject({
      arrays: { error: 'agent was ended by SIGKILL', readings: { costOf4097x4097: 18 * MiB } },
      graphs: { error: 'cuGraphUpload failed with error 999' },
      checkpoint: { observations: { plain: 'stopped at Restore' } },
    });
    expect(found.knobs).toMatchObject({ checkpoint: false, poolStepBytes: 32 * MiB });
    expect(found.knobs).not.toHaveProperty('graphStepBytes');
    const names = Object.keys(MEASUREMENTS);
    expect(names.at(-1)).toBe('checkpoint');
    expect(partials.map((each) => Object.keys(each.measurements!))).toEqual(names.map((_, i) => names.slice(0, i + 1)));
    expect(sim.truth().cards[0]!.processes).toEqual([]);
  });

  test('a card that fits no model shows misfits beside its readings', async (t) => {
    const { probe, sim } = probeOn(t, { arraySizeBytes: 48 * MiB, smallBytes: 2 * MiB });
    sim.fault({ call: 'cuMemPoolTrimTo', nth: 4, fail: 801 });
    const found = await probe();
    expect(troubles(found)).toEqual(
      expect.arrayContaining([
        'linear: smallBlocksFillLargeOnesPages is true, and the simulator has false',
        "arrays: arrayRowBytes came out as 0, which the simulator can't take",
        'capture: cuMemPoolTrimTo.legalWhenRelaxed is false, and the simulator has true',
      ]),
    );
    expect(found.knobs).not.toHaveProperty('arrayRowBytes');
    expect(found.measurements!.arrays!.readings.requiredBytes).toMatchObject({ '1x0': 48 * MiB });
  });

  test('with no NVML, CUDA is still measured, and nothing is claimed of NVML', async (t) => {
    const { knobs } = await probeOn(t, { nvml: 'notLoaded', contextBytes: 50 * MiB }).probe();
    expect(knobs).toMatchObject({
      contextBytes: 50 * MiB,
      pageBytes: 2 * MiB,
      managedResident: 'start',
      sliceUs: 2000,
    });
    expect(Object.keys(knobs).filter((name) => name.startsWith('nvml'))).toEqual([]);
  });

  test('on a card that is nearly full it asks for no managed memory', async (t) => {
    const { probe, sim } = probeOn(t, { cards: [{ bytes: 320 * MiB }] });
    expect((await probe()).measurements!.managed!.error).toBe('too little memory is free');
    expect(sim.truth().cards[0]!.managedOverasks).toBe(0);
  });

  test('a figure counts once it has come twice', async () => {
    const from = (figures: number[]) => agreed(async () => figures.shift()!);
    expect([await from([6, 4, 9, 4, 6]), await from([1, 7, 2, 6, 3, 5, 4])]).toEqual([4, 4]);
  });
});

describe('starting and stopping', () => {
  test('with no card it says so', async (t) => {
    const { probe, env } = probeOn(t);
    await expect(probe({ env: { ...env, CUDA_VISIBLE_DEVICES: '' } })).rejects.toMatchObject({
      code: 'NO_DRIVER',
      message: expect.stringContaining('cuInit failed with error 100'),
    });
  });

  test('an abort ends a call that hangs', async (t) => {
    const { probe, sim } = probeOn(t);
    sim.fault({ call: 'cuMemAlloc', action: 'hang' });
    const abort = new AbortController();
    const outcome = probe({ signal: abort.signal, timeoutMs: 600_000, budgetMs: 900_000 }).catch((error) => error);
    await eventually(() => sim.truth().faults[0]!.struck).toBe(1);
    abort.abort('enough');
    expect([await outcome, sim.truth().cards[0]!.processes]).toEqual(['enough', []]);
  });

  test('when its time is up, the rest is recorded as not run', async (t) => {
    const { probe, sim } = probeOn(t);
    sim.fault({ call: 'cuDevicePrimaryCtxRetain', action: 'hang', times: 0 });
    // On a slow machine, time can run out before the call that hangs.
    const attempt = () => probe({ budgetMs: 4000 }).catch((error) => error);
    const { measurements } = await someWindow(attempt, (found) => found.measurements?.contexts.outcome === 'timed out');
    expect(measurements).toMatchObject({ contexts: { outcome: 'timed out' }, slicing: { outcome: 'not run' } });
  });

  test('a shim in the environment is left out', async (t) => {
    const { probe, env, folder } = probeOn(t);
    const abort = new AbortController();
    const limited = { ...env, LD_PRELOAD: shim, CUDA_DEVICE_MEMORY_LIMIT: '1g', VGPU_HOME: folder };
    await probe({ env: limited, signal: abort.signal, onProgress: (partial) => abort.abort(partial) }).catch(() => {});
    expect(abort.signal.reason.cardBytes).toBe(24 * GiB);
  });

  test('a shim in /etc/ld.so.preload is refused', (t) => {
    const { env, folder } = probeOn(t);
    const [command, ...args] = withMounts(t, shim, 'mount -t tmpfs etc /etc; echo "$folder" >/etc/ld.so.preload');
    const script = `require('./dist/diagnostics/probe').runProbe().catch((error) => console.log(error.code, error.message))`;
    const options = { env: { ...env, VGPU_HOME: folder }, stdio: 'pipe', cwd: packageRoot, encoding: 'utf8' } as const;
    const output = execFileSync(command!, [...args, process.execPath, '-e', script], options);
    expect(output).toMatch(/^USAGE \/etc\/ld.so.preload loads .*libvgpu.so/);
  });
});

test('NVIDIA’s own libcuda answers the look-ups as the simulator does', async (t) => {
  t.skip(!existsSync(join(realDriverDir, 'libcuda.so.1')), `${realDriverDir} has no libcuda.so.1`);
  const profile = readProfile('h100');
  const record = new Recorder(profile, 'lookUps');
  await withSandbox({ env: { LD_LIBRARY_PATH: realDriverDir } }, (sandbox) => lookUps(new Processes(sandbox), record));
  record.finish('done');
  expect(profile.measurements!.lookUps).toMatchObject({ misfits: [], observations: { givesItself: true } });
});
