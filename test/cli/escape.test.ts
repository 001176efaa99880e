import { spawnSync } from 'node:child_process';
import { chmodSync, copyFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { eventually, type Machine, shim, simulated, wrapper } from '../support';
import { bash, bin, execute, vgpu, write } from './helpers';

const SHOW = 'echo "$LD_PRELOAD $CUDA_DEVICE_MEMORY_LIMIT"';

/** The form that the warning gives. */
const advice = (stderr: string) => /will not be limited.*\n {2}(.*)\n/.exec(stderr)?.[1];

/** Puts a stand-in for a program first on PATH, and vgpu-ctl too. */
function standIn(m: Machine, name: string, script: string) {
  write(join(m.home, 'path', name), `#!/bin/sh\n${script}\n`, 0o755);
  return { PATH: `${join(m.home, 'path')}:${join(bin, '..')}:${process.env.PATH}` };
}

test('through sudo, the form that it prints keeps the limit', async (t) => {
  const m = simulated(t);
  // The real one loses the shim as a set-uid program; this one has to turn it off.
  const env = standIn(m, 'sudo', 'shift 2; exec env -i CUDA_DISABLE_CONTROL=1 env -i VGPU_HOME="$VGPU_HOME" "$@"');
  const asUser = wrapper(t, 'unshare', '--map-user=1000').join(' ');
  const lost = await bash(m, `${asUser} "$vgpu" run --memory 1g -- nice -n 1 sudo -u me sh -c '${SHOW}'`, env);
  expect(lost.stdout).toBe(' \n');
  expect(advice(lost.stderr)).toMatch(/^sudo -u me env /);
  const kept = await bash(m, advice(lost.stderr)!, env);
  expect(kept.stdout).toBe(`${shim} 1GiB\n`);
  expect(advice(kept.stderr)).toBeUndefined();
});

test("root's sudo keeps the limit, and gets no warning", async (t) => {
  const m = simulated(t);
  const asRoot = wrapper(t, 'unshare', '--map-root-user').join(' ');
  // Like the real one, it is set-uid to root and clears the environment.
  const sudo = join(m.home, 'sudo');
  copyFileSync('/usr/bin/env', sudo);
  chmodSync(sudo, 0o4755);
  const { stdout, stderr } = await bash(m, `${asRoot} "$vgpu" run --memory 1g -- ${sudo} -i sh -c '${SHOW}'`);
  expect(stdout).toBe(`${shim} 1GiB\n`);
  expect(advice(stderr)).toBeUndefined();
});

test("for docker it prints the mount and the variables, with the group's limit", async (t) => {
  const m = simulated(t);
  const env = standIn(m, 'docker', 'true');
  await m.cli('set-limit', '8g');
  expect(advice((await vgpu(m, 'run docker run --gpus all image cmd', env)).stderr)).toBe(
    `docker run -v ${shim}:/opt/vgpu/libvgpu.so:ro -e LD_PRELOAD=/opt/vgpu/libvgpu.so -e CUDA_DEVICE_MEMORY_LIMIT=8GiB --gpus all image cmd`,
  );
  expect((await vgpu(m, 'run docker ps', env)).stderr).toBe('');
  expect((await vgpu(m, 'run echo sudo docker run', env)).stderr).toBe('');
});

test("for docker under sudo it prints docker's form", async (t) => {
  const m = simulated(t);
  const env = standIn(m, 'sudo', 'true');
  const { stderr } = await vgpu(m, 'run --memory 2g sudo -E docker run image', env);
  expect(advice(stderr)).toMatch(/^sudo -E docker run -v .* -e CUDA_DEVICE_MEMORY_LIMIT=2GiB image$/);
  expect(advice((await vgpu(m, `run ${advice(stderr)}`, env)).stderr)).toBeUndefined();
});

test('repro command warns before its first run', async (t) => {
  const m = simulated(t);
  const { stderr } = await vgpu(m, 'repro command --runs 1 docker run image', standIn(m, 'docker', 'true'));
  expect(stderr).toMatch(/^vgpu-ctl: the shim will not reach this command: a container/);
});

test.skipIf(spawnSync('tmux', ['-V']).status !== 0)('tmux escapes only while its server runs', async (t) => {
  const m = simulated(t);
  const env = {
    ...standIn(m, 'show', `${SHOW} >"$1.draft"; mv "$1.draft" "$1"`),
    TMUX_TMPDIR: m.home,
    TMUX: undefined,
  };
  const tmux = (...args: string[]) => execute('tmux', ['-f', '/dev/null', ...args], m.bareEnv(env));
  const shown = (file: string) => eventually(async () => (await bash(m, `cat ${file} && rm ${file}`)).stdout);
  const attempt = (label: string) => vgpu(m, `run --memory 1g -- tmux -f /dev/null -L ${label} new -d show seen`, env);

  expect(advice((await attempt('fresh')).stderr)).toBeUndefined();
  await shown('seen').toBe(`${shim} 1GiB\n`);

  await tmux('-L', 'running', 'new', '-d', 'sleep 60');
  try {
    const { stderr } = await attempt('running');
    await shown('seen').toBe(' \n');
    await bash(m, advice(stderr)!, env);
    await shown('seen').toBe(`${shim} 1GiB\n`);
  } finally {
    await tmux('-L', 'running', 'kill-server');
  }
});
