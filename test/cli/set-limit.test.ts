import { readFileSync, rmSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from 'vitest';
import { driverInstalled } from '../../lib/core/cards';
import { GiB, limited, MiB, simulated } from '../support';
import { expectLimit, json, launch, NO_SIMULATOR, OOM, stateFiles, TWO_CARDS, vgpu, write } from './helpers';

const limitsOf = (change) =>
  change.group.cards.toSorted((a, b) => b.cardBytes - a.cardBytes).map((card) => card.memoryLimitBytes);

test('the main job: set a limit, launch a program, and the quota holds', async (t) => {
  const m = simulated(t, TWO_CARDS);
  const { stdout, code } = await vgpu(m, 'set-limit 2GiB --device 0');
  expect(code).toBe(0);
  expect(stdout).toMatch(/^ {2}0 .* 2 GiB \(set-limit\)/m);
  expect(stdout).toMatch(/^ {2}1 .* unlimited +unlimited$/m);
  expect(stdout).toMatch(/Reached no running process.*\n {2}vgpu-ctl run -- COMMAND\n$/);

  await expectLimit(m, await launch(m), 2 * GiB);
  expect(await m.peak()).toBe(2 * GiB);
});

test('a bare LD_PRELOAD of `vgpu-ctl path` gets the limit too', async (t) => {
  const m = simulated(t);
  await m.cli('set-limit', '1.5', 'GiB');
  await expectLimit(m, await m.start({ LD_PRELOAD: (await m.cli('path')).trim() }), 1536 * MiB);
});

test('it reaches running processes, kills nothing, and names the busy group that it left alone', async (t) => {
  const m = simulated(t);
  const [a, other] = [await launch(m), await launch(m, '--group other')];
  const { value } = await a.cuda.alloc(GiB);

  const { stdout } = await vgpu(m, 'set-limit 1g');
  expect(stdout).toContain('Reached 1 running process.');
  expect(stdout).toContain('Left alone: the busy group other. Pick a group with --group.');
  expect(stdout).toContain('already holds more');
  expect(stdout).not.toContain('vgpu-ctl run');
  expect((await a.cuda.alloc(2 * MiB)).status).toBe(OOM);
  expect((await other.cuda.alloc(4 * GiB)).status).toBe(0);
  await a.cuda.free(value);
  await expectLimit(m, a, GiB);

  await m.cli('unset-limit');
  expect((await a.cuda.alloc(4 * GiB)).status).toBe(0);
  expect(stateFiles(m).filter((file) => file.endsWith('.conf'))).toEqual([]);
  expect((await vgpu(m, 'set-limit 8g --group other')).stdout).toContain('Left alone: the busy group default.\n');
});

test('the limit changes between two runs, and outlives an emptied /dev/shm', async (t) => {
  const m = simulated(t);
  await m.cli('set-limit', '1g');
  await (await launch(m)).agent.stop();
  await m.cli('set-limit', '2g');
  rmSync(dirname(m.ledgers()[0]!), { recursive: true });

  expect((await m.status()).cards).toMatchObject([{ memoryLimitBytes: 2 * GiB, memorySource: 'set-limit' }]);
  await expectLimit(m, await launch(m), 2 * GiB);
});

test("a general limit replaces the cards' own, but only of its resource", async (t) => {
  const m = simulated(t, TWO_CARDS);
  const uuid = m.sim.truth().cards[1]!.uuid;
  expect(limitsOf(await json(m, 'set-limit 50%'))).toEqual([12 * GiB, 8 * GiB]);
  expect(limitsOf(await json(m, `set-limit deny --compute 30 --device ${uuid.toUpperCase()}`))).toEqual([12 * GiB, 0]);
  expect(limitsOf(await json(m, 'set-limit none --device 0'))).toEqual([null, 0]);
  expect(limitsOf(await json(m, 'unset-limit --device 0'))).toEqual([12 * GiB, 0]);

  const change = await json(m, 'set-limit 4g');
  expect(limitsOf(change)).toEqual([4 * GiB, 4 * GiB]);
  expect(change.group.cards.find((card) => card.uuid === uuid)).toMatchObject({
    computeLimitPercent: 30,
    computeStrict: true,
  });
  expect(limitsOf(await json(m, 'set-limit --compute none'))).toEqual([4 * GiB, 4 * GiB]);
  expect(limitsOf(await json(m, 'set-limit 3g --device 0,1'))).toEqual([3 * GiB, 3 * GiB]);
});

test('a saved file that was edited to name a card by index can still be changed', async (t) => {
  const m = simulated(t, TWO_CARDS);
  write(join(m.home, 'config', 'default.conf'), 'CUDA_DEVICE_MEMORY_LIMIT_0=1g\r\nCUDA_DEVICE_MEMORY_LIMIT_1=2g\r\n');
  expect(limitsOf(await json(m, 'set-limit 3g --device 1'))).toEqual([GiB, 3 * GiB]);
  expect(limitsOf(await json(m, 'unset-limit --device 0'))).toEqual([null, 3 * GiB]);
});

test('a saved file that cannot be parsed is named and kept, until unset-limit', async (t) => {
  const m = simulated(t);
  const conf = write(join(m.home, 'config', 'default.conf'), '\nCUDA_DEVICE_MEMORY_LIMIT=lots\n');
  expect(await vgpu(m, 'set-limit 1g')).toMatchObject({ code: 1, stderr: expect.stringContaining(`${conf} line 2`) });
  expect(readFileSync(conf, 'utf8')).toContain('lots');
  expect((await vgpu(m, 'unset-limit')).code).toBe(0);
  expect((await vgpu(m, 'set-limit 1g')).code).toBe(0);
});

test('it warns of a limit that has no room for a context', async (t) => {
  const m = simulated(t);
  expect(await m.cli('set-limit', '8m')).toContain('few programs will start');
  for (const size of ['8g', 'deny', 'none']) expect(await m.cli('set-limit', size)).not.toContain('few programs');
});

test('it says which groups inside it stay lower', async (t) => {
  const m = simulated(t);
  await m.cli('set-limit', '2g');
  const lower = await m.start(limited('1g'));
  const { stdout } = await vgpu(m, 'set-limit 4g', limited('3g'));
  expect(stdout).toMatch(/still lower inside it: env@\w+ at 1 GiB, processes started from this environment at 3 GiB\./);
  await expectLimit(m, lower, GiB);
});

test.for([
  ['set-limit 8', /needs a unit/],
  ['set-limit 0', /none for no limit, or deny/],
  ['set-limit lots', /'lots' is not a size/],
  ['set-limit -1g', /'-1g' is not a size/],
  ['set-limit 1g -x', /unknown option '-x'/],
  ['set-limit 1g 2g', /is not a size/],
  ['set-limit 99999999999999999999g', /too large/],
  ['set-limit', /give a memory limit/],
  ['set-limit 1g --compute 101', /'101' is not a compute share/],
  ['set-limit 1g --device 0,7', /no card '7'; use one of 0 \(GPU-/],
  ['set-limit 1g --device GPU-', /no card/],
  ['set-limit 1g --group ../x', /is not a group name/],
  ['set-limit 1g --group=', /is not a group name/],
  ['set-limit 1g --group private-1', /has ended/],
  ['set-limit 1g --group a --ledger b', /cannot be used with/],
  ['--simulate set-limit 1g', /options go after the command/],
  ['run --memory 8 -- touch x.conf', /needs a unit/],
  ['run --memory 1g --report no/such/folder -- touch x.conf', /cannot write the report/],
  ['run --report -- touch x.conf', /'--report <file>' needs a value/],
  ['run --report --strict -- touch x.conf', /needs a value, but is followed by --strict/],
  ['run 8GiB -- touch x.conf', /run --memory 8GiB -- COMMAND/],
  ['repro --simulate optix', /options go after the repro's name/],
  ['run --ledger no/such/folder -- touch x.conf', /no folder for the ledger/],
] as const)('`%s` gets one message, and changes nothing', async ([args, message], t) => {
  const m = simulated(t);
  const { code, stdout, stderr } = await vgpu(m, args);
  expect({ code, stdout }).toEqual({ code: 2, stdout: '' });
  expect(stderr).toMatch(/^vgpu-ctl: .*\n$/);
  expect(stderr).toMatch(message);
  expect(stateFiles(m)).toEqual([]);
});

test.skipIf(driverInstalled())('a missing driver is an error, never a silent fall to the simulator', async (t) => {
  const m = simulated(t);
  for (const args of ['set-limit 1g', 'status']) {
    const { code, stdout, stderr } = await vgpu(m, args, NO_SIMULATOR);
    expect({ code, stdout }).toEqual({ code: 1, stdout: '' });
    expect(stderr).toMatch(/^vgpu-ctl: found no NVIDIA driver .*--simulate.*\n$/);
  }
  expect(stateFiles(m)).toEqual([]);
});

test('--simulate says so, and keeps apart from the real groups', async (t) => {
  const m = simulated(t);
  const env = { ...NO_SIMULATOR, VGPU_LEDGER: join(m.home, 'real.ledger') };
  expect((await vgpu(m, 'set-limit 2g --simulate', env)).stdout).toMatch(
    /^Simulated GPU[\s\S]*run --simulate .*-- COMMAND/,
  );
  const program = await launch(m, '--simulate', env);
  expect(program.stderr()).toContain('simulated GPU');
  expect((await program.cuda.memoryInfo()).total).toBe(2 * GiB);
  expect(await json(m, 'status --simulate', env)).toMatchObject({ simulated: true, groups: [{ processes: [{}] }] });

  expect(await m.used()).toBe(0);
  expect(await json(m, 'status')).toMatchObject({ simulated: false, groups: [] });
  expect(stateFiles(m).filter((file) => !file.includes('/simulated/'))).toEqual([]);
});
