import { writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { shimPath } from '../../lib/core/paths';
import { reproOptix } from '../../lib/diagnostics/repro/rendering';
import { softwareVulkan } from '../../lib/harness/vulkan';
import { GiB, MiB } from '../support/target';
import { workbench } from './workbench';

const bench = workbench();
const faulty = bench.compile('faulty_shim.c', 'libfaulty.so');
const repro = (words: string, env = {}) => bench.cli(['repro', ...words.split(' ')], env);

/** Each thread may hold one page too many, between a small allocation's trial and its undoing. */
function expectHeld(result, limit: number, threads = 8) {
  expect(result).toMatchObject({ verdict: 'pass', reason: '', signal: null, limitBytes: limit });
  expect(result.peakBytes).toBeLessThanOrEqual(limit + threads * 2 * MiB);
  expect(result.peakBytes).toBeGreaterThan(limit - 64 * MiB);
  expect(result.refusals).toBeGreaterThan(0);
}

describe('optix', () => {
  test('passes on our shim, having filled the limit', async () => {
    const progress: number[] = [];
    const onProgress = (done: number) => progress.push(done);
    const result = await reproOptix({ simulate: true, env: bench.environment(), rounds: 4, threads: 32, onProgress });
    expectHeld(result, GiB, 32);
    expect(result.counts.denoisers).toBeGreaterThan(5);
    expect(progress).toEqual([1, 2, 3, 4]);
  });

  test('prints its verdict, peak and refusals, and says that it is simulated', () => {
    const { stdout, status } = repro('optix --simulate --memory 1.5g --seed 7');
    expect(stdout).toMatch(
      /^Simulated GPU.*\nPASS .*\nlimit +1.5 GiB\npeak +1.5\d? GiB.*\nrefusals +\d+\n.*seed +7\n/s,
    );
    expect(status).toBe(0);
  });

  test('a seed gives the same run again', () => {
    const run = (seed: number) => {
      const { refusals, counts } = repro(`optix --simulate --json --threads 1 --rounds 100 --seed ${seed}`).json;
      return [refusals, counts];
    };
    expect(run(1)).toEqual(run(1));
    expect(run(1)).not.toEqual(run(2));
  });

  test("leaves alone the group that the caller's variables name", () => {
    const env = { VGPU_GROUP: 'training', CUDA_DEVICE_MEMORY_LIMIT: '64m' };
    expectHeld(repro('optix --simulate --json', env).json, GiB);
  });

  test.each([
    ['none', { verdict: 'pass', refusals: expect.any(Number) }],
    ['null', { verdict: 'crash', signal: 'SIGSEGV', refusals: null, output: ['faulty shim: about to write'] }],
    ['exits', { verdict: 'crash', signal: null, reason: expect.stringContaining('status 3') }],
    ['shows-card', { verdict: 'fail', reason: expect.stringContaining('shows a total of') }],
    ['unlimited', { verdict: 'fail', reason: expect.stringContaining('CUDA gave out') }],
    ['ignores-context', { verdict: 'fail', reason: expect.stringContaining('the driver gave the workload') }],
    ['wrong-code', { verdict: 'fail', reason: 'cuMemAlloc gave error -1' }],
    ['leaks', { verdict: 'fail', reason: expect.stringContaining('memory was lost') }],
  ])("another shim's fault '%s' is a result", (fault, expected) => {
    const { json, status } = repro(`optix --simulate --json --memory 2GiB --seed 1 --shim ${faulty}`, { FAULT: fault });
    expect(json).toMatchObject({ shim: faulty, ...expected });
    expect(json.peakBytes).toBeGreaterThan(0);
    expect(status).toBe(fault === 'none' ? 0 : 1);
  });

  test('a shim that hangs is a result', () => {
    const { json } = repro(`optix --simulate --json --timeout 0.5 --shim ${faulty}`, { FAULT: 'hangs' });
    expect(json).toMatchObject({ verdict: 'hang', signal: null });
  });

  test('our own library passes as --shim, and one that does not load is not judged', () => {
    expectHeld(repro(`optix --simulate --json --shim ${shimPath}`).json, GiB);
    const broken = join(bench.folder(), 'broken.so');
    writeFileSync(broken, '\x7fELF');
    expect(repro(`optix --simulate --shim ${broken}`)).toMatchObject({
      status: 1,
      stdout: '',
      stderr: expect.stringContaining("can't be loaded"),
    });
  });

  test.each([
    ['--seed x', 2, 'seed must be a whole number'],
    ['--threads 0', 2, 'threads must be a whole number'],
    ['--memory none', 2, 'needs a limit'],
    ['--shim absent.so', 2, "can't be read"],
    ['--device 3', 2, 'there is no card'],
    ['--memory 100GiB', 1, 'would never be reached'],
    ['--memory 10MiB', 1, 'no room for a context'],
  ])('%s is refused', (option, status, message) => {
    expect(repro(`optix --simulate ${option}`)).toMatchObject({
      status,
      stdout: '',
      stderr: expect.stringContaining(message),
    });
  });
});

describe("optix by a GPU's path, with stand-ins for the driver and OptiX", () => {
  const optixFolder = dirname(bench.compile('nvoptix.c', 'libnvoptix.so.1'));
  const withOptix = (options = {}) => {
    const env = bench.asReal(options);
    return { ...env, LD_LIBRARY_PATH: `${env.LD_LIBRARY_PATH}:${optixFolder}` };
  };
  const cards = [{ bytes: 8 * GiB }, { bytes: 8 * GiB, uuid: 'GPU-11111111-2222-3333-4444-555555555555' }];

  test('sets up and destroys every denoiser, on the chosen card', () => {
    const { json } = repro('optix --json --device 1 --rounds 200', withOptix({ cards }));
    expectHeld(json, 2 * GiB);
    expect(json).toMatchObject({ simulated: false, cards: [cards[1]!.uuid] });
    expect(json.notes.join()).not.toContain('whole card');
    expect(json.counts.denoisers).toBeGreaterThan(200);
  });

  test("takes the card's growth for the peak where NVML shows the host's PIDs", () => {
    const { json } = repro('optix --json --rounds 200', withOptix({ nvmlPids: 'host', neighbourBytes: 4 * GiB }));
    expect(json).toMatchObject({ verdict: 'pass', notes: [expect.stringContaining("whole card's growth")] });
    expect(json.peakBytes).toBeLessThanOrEqual(2 * GiB + 16 * MiB);
  });

  test('never falls back to the replay', () => {
    expect(repro('optix', { ...withOptix(), OLD_OPTIX: '1' })).toMatchObject({
      status: 1,
      stdout: '',
      stderr: expect.stringContaining('Use driver 535'),
    });
  });
});

describe('rtx', async () => {
  const absent = (await softwareVulkan()) === undefined;

  test.skipIf(absent)('passes on our shim (needs lavapipe)', () => {
    const { json } = repro('rtx --simulate --json --rounds 1');
    expectHeld(json, GiB);
    expect(json.counts.renderTargets).toBeGreaterThan(0);
  });

  test.skipIf(absent)('gives no verdict on a limit with no room for a context (needs lavapipe)', () => {
    expect(repro('rtx --simulate --memory 100MiB')).toMatchObject({
      status: 1,
      stdout: '',
      stderr: expect.stringContaining('no room for a CUDA context'),
    });
  });

  test.skipIf(absent)('fails on a shim that limits only CUDA (needs lavapipe)', () => {
    const { json } = repro(`rtx --simulate --json --rounds 1 --shim ${faulty}`, { FAULT: 'none' });
    expect(json.verdict).toBe('fail');
  });
});
