// No change of a limit is lost, and groups that nobody needs do not pile up.
import { readdirSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { json, launch, vgpu } from '../cli/helpers';
import { GiB, limited, type Machine, MiB, simulated } from '../support';
import { expectMost, runs, started } from './support';

const ledgerFolder = (m: Machine) => join(m.home, `vgpu-${process.geteuid!()}`);

async function atOnce(m: Machine, commands: string[]): Promise<void> {
  for (const { code, stderr } of await Promise.all(commands.map((command) => vgpu(m, command))))
    expect(code, stderr).toBe(0);
}

test('set-limits of eight cards and of compute, all at once, hold and are saved', async (t) => {
  const cards = [0, 1, 2, 3, 4, 5, 6, 7];
  const m = simulated(t, { cards: cards.map(() => ({ bytes: 24 * GiB })) });
  const expectEach = async (job) => {
    for (const card of cards) await expectMost(m, [await started(job, card)], (card + 1) * GiB, card);
    const shares = (await m.status()).cards.map(({ computeLimitPercent }) => computeLimitPercent);
    expect(shares).toEqual(cards.map(() => 40));
    await job.agent.stop();
  };
  const running = await m.start({});
  await atOnce(m, [...cards.map((card) => `set-limit ${card + 1}GiB --device ${card}`), 'set-limit --compute 40']);
  await expectEach(running);
  rmSync(ledgerFolder(m), { recursive: true });
  await expectEach(m.spawn({}));
});

test('so do set-limits and unset-limits of a group that saves nothing', async (t) => {
  const m = simulated(t, { cards: Array(6).fill({ bytes: 8 * GiB }) });
  const ledger = join(m.home, 'own.ledger');
  await m.cli('set-limit', '1GiB', '--device', '0,1,2', '--ledger', ledger);
  const change = (card: number) => `${card < 3 ? 'unset-limit' : 'set-limit 2GiB'} --device ${card} --ledger ${ledger}`;
  await atOnce(m, [0, 1, 2, 3, 4, 5].map(change));
  const job = m.spawn({ VGPU_LEDGER: ledger });
  for (let card = 0; card < 6; card++) await expectMost(m, [await started(job, card)], (card < 3 ? 8 : 2) * GiB, card);
});

test.for(['status', 'run -- true'])('after `%s`, named groups stay only if busy or limited', async (command, t) => {
  const m = simulated(t);
  await m.cli('set-limit', '2GiB', '--group', 'limited');
  const busy = await m.start({ VGPU_GROUP: 'busy' });
  for (let number = 0; number < 30; number++) await (await m.start({ VGPU_GROUP: `once-${number}` })).agent.stop();

  expect((await vgpu(m, command)).code).toBe(0);
  const files = readdirSync(m.home, { recursive: true, encoding: 'utf8' }).filter((file) => file.startsWith('vgpu-'));
  expect(files.filter((file) => file.includes('once-'))).toEqual([]);
  expect(files.reduce((sum, file) => sum + statSync(join(m.home, file)).size, 0)).toBeLessThan(5 * MiB);
  expect((await json(m, 'status')).groups.map(({ name }) => name).sort()).toEqual(['busy', 'limited']);

  await m.cli('set-limit', '1GiB', '--group', 'busy');
  await expectMost(m, [busy], GiB);
  await expectMost(m, [await launch(m, '--group limited')], 2 * GiB + m.context);
});

test('a listing does not take a limit from a run that has yet to use the GPU', async (t) => {
  const m = simulated(t);
  const job = m.bare({}, { wrapper: runs('--group team --memory 2GiB', '--memory 4GiB') });
  await job.agent.call('getpid');
  await m.cli('status');
  await expectMost(m, [await started(job)], 2 * GiB);
});

test('unset-limit of a group that does not exist is an error, and changes nothing', async (t) => {
  const m = simulated(t);
  await m.cli('set-limit', '2GiB', '--group', 'team');
  const { code, stdout, stderr } = await vgpu(m, 'unset-limit --group taem');
  expect({ failed: code !== 0, stdout }).toEqual({ failed: true, stdout: '' });
  expect(stderr).toMatch(/^vgpu-ctl: .*taem.*\n$/);
  expect((await m.status()).name).toBe('team');
  await expectMost(m, [await launch(m, '--group team')], 2 * GiB);
});

test('status keeps the last figures of a group that this environment limits', async (t) => {
  const m = simulated(t);
  const variables = { VGPU_GROUP: 'job', ...limited('2GiB') };
  await (await m.start(variables)).agent.stop();
  expect((await json(m, 'status', variables)).groups).toMatchObject([
    { name: 'job', cards: [{ peakBytes: m.context }] },
  ]);
});

test('one group is shown with the named groups inside it, and bound by the one above', async (t) => {
  const m = simulated(t);
  await m.start({ VGPU_GROUP: 'apart' });
  await started(m.bare({}, { wrapper: runs('--group outer --memory 2GiB', '--group middle', '--group inner') }));
  expect((await json(m, 'status --group middle')).groups).toMatchObject([
    { name: 'middle', parent: 'outer', cards: [{ memoryBoundBy: 'outer' }] },
    { name: 'inner', parent: 'middle' },
  ]);
  expect(await json(m, 'set-limit 3GiB --group middle')).toMatchObject({
    above: [{ name: 'outer' }],
    inside: [{ name: 'inner' }],
    leftAlone: [{ name: 'apart' }],
  });
});

test('a wrong limit in the environment stops no command that starts nothing', async (t) => {
  const m = simulated(t);
  const env = limited('1,5g');
  for (const command of ['set-limit 2GiB --group team', 'status --group team', 'top --once'])
    expect(await vgpu(m, command, env), command).toMatchObject({ code: 0 });
  const { code, stdout } = await vgpu(m, 'status', env);
  expect(code).toBe(0);
  expect(stdout).toMatch(/Group team: idle.*can't be read: CUDA_DEVICE_MEMORY_LIMIT: a comma/s);
});

test.for(['saved file', 'ledger'])('a damaged %s stops a run’s GPU, and not its command', async (which, t) => {
  const m = simulated(t);
  const { savedIn, group } = await json(m, 'set-limit 2GiB');
  const file = which === 'ledger' ? group.ledger : savedIn;
  writeFileSync(file, 'LIMIT=1g\n');
  const { code, stdout, stderr } = await vgpu(m, 'run --memory 1GiB echo ran');
  expect({ code, stdout }).toEqual({ code: 0, stdout: 'ran\n' });
  expect(stderr).toContain(`GPU initialisation will fail: ${file}`);
  await expect(m.bare({}, { wrapper: runs('--memory 1GiB') }).cuda.start(0)).rejects.toThrow('error 800');
});
