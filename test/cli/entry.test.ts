import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { driverInstalled } from '../../lib/core/cards';
import { packageRoot } from '../../lib/core/paths';
import { simulated } from '../support';
import { bash, execute, NO_SIMULATOR, stateFiles, vgpu } from './helpers';

test('help lists every command, and wrong usage exits with 2', async (t) => {
  const m = simulated(t);
  const help = await m.cli('--help');
  for (const file of readdirSync(join(packageRoot, 'lib', 'cli', 'commands')))
    expect(help).toContain(`\n  ${file.replace('.ts', '')} `);
  expect(await m.cli('run', '--help')).toMatch(/^Usage: vgpu-ctl run/);
  expect(await m.cli('--version')).toMatch(/^\d+\.\d+\.\d+/);
  expect(await vgpu(m, 'statsu')).toMatchObject({ code: 2, stdout: '', stderr: expect.stringContaining('status?') });
  expect(await vgpu(m, 'run')).toMatchObject({ code: 2, stdout: '' });
});

test('a reader that has gone is no error', async (t) => {
  const script = 'mkfifo pipe; exec 3<>pipe 4>pipe 3<&-; "$vgpu" status >&4';
  expect(await bash(simulated(t), script)).toMatchObject({ code: 0, stderr: '' });
});

test('a result that cannot be written is an error', async (t) => {
  const { code, stderr } = await bash(simulated(t), '"$vgpu" status >/dev/full');
  expect({ code, stderr }).toEqual({ code: 1, stderr: expect.stringMatching(/^vgpu-ctl: ENOSPC[^\n]*\n$/) });
});

test.for(['status', 'set-limit 1g'])("away from a terminal, %s loads none of Node's streams", async (words, t) => {
  const bundle = join(packageRoot, 'dist', 'cli', `${words.split(' ')[0]}.bundle.js`);
  const script = `
    const before = process.moduleLoadList.length;
    require(process.argv[1]);
    process.on('exit', () => console.error(process.moduleLoadList.slice(before).join()));`;
  const args = ['-e', script, bundle, ...words.split(' ')];
  const { code, stdout, stderr } = await execute(process.execPath, args, simulated(t).bareEnv());
  expect({ code, stdout }).toEqual({ code: 0, stdout: expect.stringContaining('Simulated GPU') });
  expect(stderr).not.toMatch(/NativeModule (net|stream)\b/);
});

test.skipIf(driverInstalled())(
  'npm start shows a shared limit on the simulator, says so, and leaves nothing',
  async (t) => {
    const m = simulated(t);
    const demo = join(packageRoot, 'dist', 'cli', 'demo.js');
    const { code, stdout, stderr } = await execute(
      process.execPath,
      [demo],
      m.bareEnv({ ...NO_SIMULATOR, TMPDIR: m.home }),
    );
    expect({ code, stderr }).toEqual({ code: 0, stderr: '' });
    expect(stdout).toMatch(/SIMULATOR[\s\S]*A asks.*granted\nB asks.*refused[\s\S]*Group demo: 2 processes/);
    expect(stateFiles(m)).toEqual([]);
  },
);

test('a hung NVML is reported, and hangs no command', { timeout: 180_000 }, async (t) => {
  const m = simulated(t);
  await m.cli('set-limit', '1g');
  m.sim.set({ nvml: 'hung' });
  const [status, doctor, repro] = await Promise.all([vgpu(m, 'status'), vgpu(m, 'doctor'), vgpu(m, 'repro optix')]);
  const stderr = expect.stringMatching(/driver hangs.*reset the card/);
  expect(status).toMatchObject({ code: 0, stderr, stdout: expect.stringContaining('Group default') });
  expect(repro).toMatchObject({ code: 1, stderr });
  expect(doctor).toMatchObject({
    code: 1,
    stdout: expect.stringMatching(/^FAIL +driver .*hangs.*\n +fix: .*\nok +shim/),
  });
});

test('in a shell that `env --simulate` has set up, results still say that they are simulated', async (t) => {
  const script = 'eval "$("$vgpu" env --simulate)"; "$vgpu" status; "$vgpu" run --report - true';
  const { stdout } = await bash(simulated(t), script, NO_SIMULATOR);
  expect(stdout).toMatch(/^Simulated GPU: [\s\S]*"simulated": true/);
});
