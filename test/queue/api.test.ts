// The API's reserve and spawn.
import type { Socket } from 'node:net';
import { text } from 'node:stream/consumers';
import { expect, test, vi } from 'vitest';
import { reserve, spawn } from '../../lib';
import { expectLimit, TWO_CARDS } from '../cli/helpers';
import { eventually, GiB, simulated } from '../support';

test('reserve and spawn wait for room, give up, are cancelled and give way', async (t) => {
  const m = simulated(t, TWO_CARDS);
  vi.stubEnv('VGPU_SIM_STATE', m.sim.statePath);
  t.onTestFinished(() => void vi.unstubAllEnvs());
  const target = { simulate: true, env: m.bareEnv({ TEXT: 'é'.repeat(40_000) }), device: 1 };

  const held = await reserve({ ...target, reserve: '10GiB' });
  expect(held.cards).toMatchObject([{ index: 1 }]);
  const program = m.spawn(held.env);
  await program.cuda.start();
  await expectLimit(m, program, 10 * GiB);
  expect(await m.used(1)).toBe(m.context);
  await program.agent.stop();

  const large = { ...target, reserve: 12 * GiB };
  await expect(reserve({ ...large, wait: 0 })).rejects.toMatchObject({ code: 'TIMEOUT' });
  await expect(reserve({ ...target, reserve: '17GiB' })).rejects.toMatchObject({ code: 'USAGE' });
  const cancel = new AbortController();
  await expect(reserve({ ...large, signal: cancel.signal, onWait: () => cancel.abort() })).rejects.toMatchObject({
    name: 'AbortError',
  });

  const lines: string[] = [];
  const script = 'printf %s "$TEXT"; exec sleep 100 >&-';
  const pending = spawn('sh', ['-c', script], {
    ...large,
    preemptible: true,
    stdio: 'pipe',
    onWait: (line) => lines.push(line),
  });
  await eventually(() => lines[0]).toContain('place 1 of 1');
  await held.release();
  const victim = await pending;
  t.onTestFinished(() => void victim.child.kill('SIGKILL'));
  const output = text(victim.child.stdout!);
  await eventually(() => (victim.child.stdout as Socket).bytesRead).toBe(80_000);

  const high = await spawn('sh', ['-c', 'exit 3'], { ...large, priority: 'high', measure: true });
  expect(await victim.ended).toEqual({ exitCode: 75, signal: null, wasPreempted: true });
  expect(await output).toBe(target.env.TEXT);
  expect(await high.ended).toEqual({ exitCode: 3, signal: null, wasPreempted: false });
  expect(high.report().sawGpu).toBe(false);
});
