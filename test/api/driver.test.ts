// The API's calls on the driver leave their caller's process as it was: its environment, and its event loop.
import { expect, test } from 'vitest';
import { packageRoot } from '../../lib/core/paths';
import { execute, NO_SIMULATOR, TWO_CARDS } from '../cli/helpers';
import { type Machine, simulated } from '../support';

/** In a process of its own, since each can use only one simulated machine. Only `options` says where that is. */
async function script(m: Machine, body: string) {
  const source = `
    const api = require(${JSON.stringify(packageRoot)});
    const options = { simulate: true, env: { ...process.env, VGPU_SIM_STATE: ${JSON.stringify(m.sim.statePath)} } };
    (async () => { ${body} })().then((result) => console.log(JSON.stringify(result)));`;
  const { code, stdout, stderr } = await execute(process.execPath, ['-e', source], m.bareEnv(NO_SIMULATOR));
  expect(code, stderr).toBe(0);
  return JSON.parse(stdout);
}

test('simulate writes nothing to process.env, even for a moment', async (t) => {
  const counts = await script(
    simulated(t, TWO_CARDS),
    `process.env = new Proxy(process.env, { set() { throw new Error('process.env was written'); } });
    const watcher = await api.watchHealth(options);
    const watched = await api.checkHealth(options);
    watcher.stop();
    const reservation = await api.reserve({ ...options, reserve: '1GiB' });
    await reservation.release();
    const others = [await api.checkHealth(options), api.getStatus(options), await api.getMachine(options)];
    return [watched, ...others].map(({ cards }) => cards.length);`,
  );
  expect(counts).toEqual([2, 2, 2, 2]);
});

test('the async forms give what the others do', async (t) => {
  const m = simulated(t, TWO_CARDS);
  m.sim.set({ card: 0, presence: 'lost' });
  const [sync, async] = await script(
    m,
    `api.setLimit({ ...options, memory: '1GiB' });
    return [[api.getStatus(options), api.listCards(options)], [await api.getStatusAsync(options), await api.listCardsAsync(options)]];`,
  );
  expect(sync[0]).toMatchObject({ cards: [{ index: 1 }], lostCards: [{ index: 0 }], groups: [{ name: 'default' }] });
  expect(async).toEqual(sync);
});

test('while NVML hangs, timers fire, callers share one thread, and the process can exit', async (t) => {
  const m = simulated(t);
  const starts = m.fault({ call: 'nvmlInit*', action: 'hang', times: 0 });
  const names = await script(
    m,
    `const names = [];
    for (let i = 0; i < 5; i++)
      names.push(await api.getStatusAsync({ ...options, signal: AbortSignal.timeout(50) }).catch(({ name }) => name));
    return names;`,
  );
  expect(names).toEqual(Array(5).fill('TimeoutError'));
  expect(starts().seen).toBeLessThanOrEqual(1);
});
