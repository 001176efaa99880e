// What the child runner, the sandbox and the cleaning of an environment promise to all their users.
import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { Child, cleanEnvironment, Workload, withSandbox } from '../../lib/harness';
import { isStopped } from '../support';

const sh = (script: string) => ['sh', '-c', script];

test('a workload gives its lines in order, passes over other output, and then says how it ended', async () => {
  const workload = new Workload(sh(`echo '{"a":1}'; echo '{"log" text}'; echo '{"a":2}'; echo why >&2; exit 3`));
  expect([await workload.next(), await workload.next()]).toEqual([{ a: 1 }, { a: 2 }]);
  await expect(workload.next()).rejects.toMatchObject({ kind: 'failed', message: 'why' });
});

test('a child that falls silent has hung, and its log is whole', () =>
  withSandbox({}, async ({ folder }) => {
    const log = join(folder, 'log');
    const child = new Child(sh('echo last; exec sleep 600'), { log, unattended: true, tree: true, silenceMs: 3000 });
    expect(await child.ended).toMatchObject({ hung: true, status: null, signal: null });
    expect([readFileSync(log, 'utf8'), child.isRunning]).toEqual(['last\n', false]);
  }));

test('a tree that exits leaves no descendant, even in another session', async () => {
  const tree = new Workload(sh(`setsid sh -c 'echo "{\\"pid\\":$$}"; exec sleep 600' & read line`), { tree: true });
  const { pid } = await tree.next();
  tree.send('');
  await tree.finish();
  expect(isStopped(pid)).toBe(true);
});

test('an abort kills what runs in a sandbox, starts nothing more, and removes its folder', async () => {
  const abort = new AbortController();
  const seen = {};
  const run = withSandbox({ signal: abort.signal }, async (sandbox) => {
    const child = sandbox.start(['sleep', '600']);
    abort.abort('enough');
    Object.assign(seen, { folder: sandbox.folder, ending: await child.ended });
    sandbox.start(['true']);
    seen.startedMore = true;
  });
  await expect(run).rejects.toBe('enough');
  expect([seen.ending.signal, seen.startedMore, existsSync(seen.folder)]).toEqual(['SIGKILL', undefined, false]);
});

test('an environment loses only the kinds of variable that are named', () => {
  const env = { LD_PRELOAD: 'libm.so.6 /x/libvgpu.so', CUDA_DEVICE_MEMORY_LIMIT: '1g', HOME: '/h' };
  expect(cleanEnvironment(env, 'preloads', 'settings')).toEqual({ HOME: '/h' });
  expect(cleanEnvironment(env, 'shims')).toEqual({ ...env, LD_PRELOAD: 'libm.so.6', CUDA_DISABLE_CONTROL: 'true' });
});
