// Upgrading from release 0.1.0, against a real build of it: its files open whole, and its running jobs share their
// quota with new ones.
import { existsSync, readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, type TestContext, test } from 'vitest';
import { bin, execute, hamiPod, json, launch, TWO_CARDS, vgpu, write } from '../cli/helpers';
import { environmentOf, expectMost, started, ticks, words } from '../nesting/support';
import { type Env, expectRoom, GiB, granted, limited, type Machine, MiB, shim, simulated } from '../support';
import { toolsRoot } from './support/tools';

const release = join(toolsRoot, '0.1.0');
const releasedBin = join(release, 'bin', 'vgpu-ctl');

function upgradable(t: TestContext): Machine {
  t.skip(!existsSync(join(release, '.built')), 'needs the build that .ci/install.d/released.sh makes');
  return simulated(t, TWO_CARDS);
}

/** The output of a command of the release's, which must succeed. */
async function released(m: Machine, args: string, env?: Env): Promise<string> {
  const { code, stdout, stderr } = await execute(releasedBin, words(args), m.bareEnv(env), m.home);
  expect(code, stderr).toBe(0);
  return stdout;
}

/** A job under a `run` of this command's. It takes some memory, is refused more, frees a bad pointer, and ends. */
async function eventfulJob(m: Machine, command: string, options: string): Promise<void> {
  const { agent, cuda } = await started(m.bare({}, { wrapper: [command, 'run', ...words(options), '--'] }));
  await granted(cuda.alloc(512 * MiB));
  await cuda.alloc(8 * GiB);
  await cuda.free(4096n);
  expect(await agent.stop()).toMatchObject({ code: 0 });
}

/** JSON with its cards in order, and without the fields that have these names, at any depth. */
function parse(text: string, ...without: string[]) {
  return JSON.parse(text, (name, value) => {
    if (name === 'cards') return value.toSorted((a, b) => a.uuid.localeCompare(b.uuid));
    return without.includes(name) ? undefined : value;
  });
}

describe('the release’s files', () => {
  test.for(['default', 'team'])('the saved limits of %s hold, and can be changed', async (group, t) => {
    const m = upgradable(t);
    await released(m, `set-limit 2GiB --compute 30 --group ${group}`);
    await released(m, `set-limit 25% --device 1 --group ${group}`);
    for (const ledger of m.ledgers()) rmSync(ledger);

    const job = await launch(m, `--group ${group}`);
    await expectMost(m, [job], 2 * GiB);
    await expectMost(m, [await started(job, 1)], 4 * GiB, 1);
    const { cards } = parse(await m.cli('set-limit', '3GiB', '--device', '0', '--group', group, '--json')).group;
    expect(cards).toMatchObject([
      { memoryLimit: '3GiB', computeLimitPercent: 30, computeStrict: true },
      { memoryLimit: '25%', computeLimitPercent: 30, computeStrict: true },
    ]);
  });

  test('saved with a priority, they still hold for the release’s shim', async (t) => {
    const m = upgradable(t);
    await m.cli(...words('set-limit 2GiB --priority low --group team'));
    for (const ledger of m.ledgers()) rmSync(ledger);
    const job = await started(m.bare({}, { wrapper: [releasedBin, ...words('run --group team --')] }));
    await expectMost(m, [job], 2 * GiB);
  });

  test('vgpu.conf is kept by install, and holds', async (t) => {
    const m = upgradable(t);
    const { library, conf, limits } = JSON.parse(await released(m, 'install vgpu --memory 2GiB --compute 30 --json'));
    const text = readFileSync(conf, 'utf8');
    expect((await json(m, 'install vgpu')).limits).toMatchObject(limits);
    expect(readFileSync(conf, 'utf8')).toBe(text);
    await expectMost(m, [await m.start({ LD_PRELOAD: library })], 2 * GiB);
  });

  test.for(['--group', '--ledger'])('the idle ledger of a %s shows the same, and holds', async (option, t) => {
    const m = upgradable(t);
    const group = `${option} ${option === '--group' ? 'team' : join(m.home, 'own.ledger')}`;
    await released(m, `set-limit 2GiB --compute 30 ${group}`);
    await eventfulJob(m, releasedBin, group);
    const before = parse(await released(m, `status --json ${group}`), 'environmentCap').groups;
    expect(before[0].cards[0]).toMatchObject({ peakBytes: m.context + 512 * MiB, refusals: 1, badFrees: 1 });
    // The release gave null for a share that it had not measured. That of a group with no process is known.
    for (const card of before[0].cards) card.computeUsedPercent ??= 0;
    expect(parse((await vgpu(m, `status --json ${group}`)).stdout).groups).toMatchObject(before);
    await expectMost(m, [await launch(m, group)], 2 * GiB);
  });

  test('a report has every field that it had, with the same figures', async (t) => {
    const m = upgradable(t);
    const file = join(m.home, 'report.json');
    await eventfulJob(m, releasedBin, `--memory 2GiB --report ${file}`);
    const before = parse(readFileSync(file, 'utf8'), 'group', 'pid', 'timeMs');
    expect(before.cards[0]).toMatchObject({ peakBytes: m.context + 512 * MiB, refusals: 1, badFrees: 1 });
    await eventfulJob(m, bin, `--memory 2GiB --report ${file}`);
    expect(parse(readFileSync(file, 'utf8'))).toMatchObject(before);
  });

  test('a baseline is compared, and every row that one could have is still measured', async (t) => {
    const m = upgradable(t);
    const ids = (text: string) => JSON.parse(text).rows.map(({ id }) => id);
    expect(ids(await m.cli('bench', '--list', '--json'))).toEqual(
      expect.arrayContaining(ids(await released(m, 'bench --list --json'))),
    );

    const bench = 'bench --simulate --rounds 1 --only allocate-small,memory-info --json';
    const baseline = write(join(m.home, 'baseline.json'), await released(m, bench));
    // It exits with 1 for a regression, which says nothing after one round.
    const { stdout, stderr } = await execute(bin, [...words(bench), '--baseline', baseline], m.bareEnv());
    expect(stdout, stderr).not.toBe('');
    expect(JSON.parse(stdout).comparison).toMatchObject({ rows: 2, sameHardware: true });
  });
});

test('a private group of the release’s run is shared by a new process of that run, and can be resized', async (t) => {
  const m = upgradable(t);
  const old = await started(m.bare({}, { wrapper: [releasedBin, 'run', '--memory', '2GiB', '--'] }));
  await granted(old.cuda.alloc(512 * MiB));
  const fresh = await m.start({ ...environmentOf(old), LD_PRELOAD: shim });
  await expectMost(m, [fresh], 2 * GiB);
  await m.cli('set-limit', '3GiB', '--group', `private-${old.agent.pid}`);
  for (const job of [old, fresh]) await expectMost(m, [job], 3 * GiB);
});

test('what root saved for all users with the release holds for root after a reboot', async (t) => {
  const m = upgradable(t);
  const env = { LD_PRELOAD: JSON.parse(await released(m, 'install vgpu --memory 8GiB --json')).library };
  await released(m, 'set-limit 2GiB', env);
  await json(m, 'install vgpu');
  for (const ledger of m.ledgers()) rmSync(ledger);
  await expectMost(m, [await m.start(env)], 2 * GiB);
  await json(m, 'unset-limit', env);
  await expectMost(m, [await m.start(env)], 8 * GiB);
});

interface Deployment {
  /** The options of the release's `install`. Without them, the folder has no vgpu.conf. */
  install?: string;
  /** A command of the release's that comes before any job. */
  before?: string;
  env(m: Machine): Env;
}

// In each, the quota is 2 GiB.
const DEPLOYMENTS: Record<string, Deployment> = {
  'vgpu.conf': { install: '--memory 2GiB', env: () => ({}) },
  'a vgpu.conf with no limit, and a variable': { install: '', env: () => limited('2GiB') },
  'a named group': { before: 'set-limit 2GiB --group team', env: () => ({ VGPU_GROUP: 'team' }) },
  'a named group with a limit in the environment': { env: () => ({ VGPU_GROUP: 'team', ...limited('2GiB') }) },
  'a named group and vgpu.conf': { install: '--memory 2GiB', env: () => ({ VGPU_GROUP: 'team' }) },
  'default, with a saved limit': { before: 'set-limit 2GiB', env: () => ({}) },
  'default, with a limit in the environment': { env: () => limited('2GiB') },
  'a HAMi pod': { env: (m) => ({ ...hamiPod(m, 'team', 'pod', 'uid').env, CUDA_DEVICE_MEMORY_LIMIT_0: '2048m' }) },
};

describe.for(Object.keys(DEPLOYMENTS))('after install over a folder in use, under %s', (name) => {
  const { install, before, env } = DEPLOYMENTS[name]!;

  /** A job that loaded the release's library, and one that loaded this one's from the same path. */
  async function upgrade(m: Machine, releasedStartsFirst: boolean) {
    const { library, conf } = JSON.parse(await released(m, `install vgpu ${install ?? ''} --json`));
    const trimFolder = () => install === undefined && rmSync(conf);
    trimFolder();
    if (before) await released(m, before);
    const settings = { ...env(m), LD_PRELOAD: library };
    const old = m.spawn(settings);
    await (releasedStartsFirst ? started(old) : old.agent.call('getpid'));

    await json(m, 'install vgpu');
    trimFolder();
    const fresh = await m.start(settings);
    expect(readFileSync(`/proc/${old.agent.pid}/maps`, 'utf8')).toContain(`${library} (deleted)`);
    return { old: releasedStartsFirst ? old : await started(old), fresh, settings };
  }

  test.for(['the release’s', 'the new'])('jobs share one quota, if %s job starts first', async (first, t) => {
    const m = upgradable(t);
    const { old, fresh, settings } = await upgrade(m, first !== 'the new');
    const block = await granted(old.cuda.alloc(512 * MiB));
    await expectMost(m, [fresh], 2 * GiB);
    expect(await old.cuda.free(block)).toBe(0);
    await granted(fresh.cuda.alloc(768 * MiB));
    await expectMost(m, [old], 2 * GiB);
    await ticks(m, [old, fresh]);
    await expectMost(m, [old, fresh, await m.start(settings)], 2 * GiB);
    await old.agent.kill();
    await expectRoom(fresh.cuda, 2 * GiB - 768 * MiB - 2 * m.context);
  });

  test('set-limit reaches both, and they go on sharing once their ledgers have been deleted', async (t) => {
    const m = upgradable(t);
    const { old, fresh, settings } = await upgrade(m, true);
    await granted(old.cuda.alloc(256 * MiB));
    await granted(fresh.cuda.alloc(256 * MiB));
    const { name: group } = parse(await released(m, 'status --json', settings)).groups.find(({ processes }) =>
      processes.some(({ pid }) => pid === old.agent.pid),
    );
    await json(m, `set-limit 1536MiB --group ${group}`, settings);
    for (const job of [old, fresh]) await expectMost(m, [job], 1536 * MiB);
    for (const ledger of m.ledgers()) rmSync(ledger);
    await ticks(m, [old, fresh]);
    for (const job of [old, fresh]) await expectMost(m, [job], 1536 * MiB);
  });
});
