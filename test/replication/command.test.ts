import { execFileSync, spawnSync } from 'node:child_process';
import { mkdirSync, mkdtempSync, readFileSync, rmSync, truncateSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, expect, test } from 'vitest';
import { packageRoot } from '../../lib/core/paths';
import { cycledPlan } from './cloner-model';

const folder = mkdtempSync(join(tmpdir(), 'vgpu-plan-'));
afterAll(() => rmSync(folder, { recursive: true }));

function plan(args: string, input?: string) {
  return spawnSync(join(packageRoot, 'bin/vgpu-ctl'), ['plan', ...args.split(' ').filter(Boolean)], {
    cwd: folder,
    input,
    encoding: 'utf8',
    maxBuffer: 1 << 26,
  });
}

function save(name: string, text: string) {
  writeFileSync(join(folder, name), text);
  return name;
}

test("names what Isaac Lab's fix misses, and the way out", () => {
  const robot = plan('--variants 192 --envs 192 --shared 1');
  expect(robot.status).toBe(0);
  expect(robot.stdout).toMatch(/^EXPOSED under always, all-rows and used-rows: 192 self-only calls/);
  expect(robot.stdout).toMatch(/fix misses this layout.*1 row is copied to other envs/);
  expect(robot.stdout).toMatch(/use 384 envs in place of 192 +untested under every policy/);
  expect(robot.stdout).toMatch(/surest first:\n +set replicate_physics=False +safe under every policy/);
  expect(plan('--variants 192 --envs 191').stdout).toMatch(/fix misses this layout.*fewer envs than variants/);
  expect(plan('--variants 192 --envs 384').stdout).toMatch(/^UNTESTED: the scene makes 192 calls/);
  expect(plan('--variants 1 --envs 384').stdout).toMatch(/^Safe/);
  expect(plan('--variants 1 --envs 384 --shared 2').stdout).toMatch(
    /^UNTESTED under used-rows and copied-rows: .* 3 calls/,
  );
  expect(robot.stdout).toContain('with the copied-rows policy, if one is released');
});

test.each([
  ['--variants 4 --envs 4 --strict', 1],
  ['--variants 4 --envs 4 --strict All-Rows', 0],
  ['--variants 4 --envs 8 --strict', 0],
  ['--variants 4 --envs 8 --backend ovphysx --no-replicate-physics --strict', 1],
  ['--variants 4 --envs 4 --strict all', 2],
  ['--variants 4', 2],
  ['--variants four --envs 4', 2],
  ['plan.json --envs 4', 2],
  ['absent.json', 2],
  ['', 2],
])('plan %s exits with %i', (args, status) => {
  expect(plan(args).status).toBe(status);
});

test('--strict may come before the file', () => {
  const file = save('exposed.json', JSON.stringify(cycledPlan([3], 3)));
  expect(plan(`--strict ${file}`)).toMatchObject({ status: 1, stdout: expect.stringMatching(/^EXPOSED/) });
  expect(plan(`--strict all-rows ${file}`).status).toBe(0);
});

test('a file saved on Windows, and standard input, read as the plain file does', () => {
  const text = JSON.stringify(cycledPlan([1, 3], 3), null, 2);
  const plain = plan(`${save('plain.json', text)} --json`).stdout;
  expect(JSON.parse(plain).policies['used-rows']).toMatchObject({ nativeCalls: 4, selfOnlyCalls: 3 });
  expect(plan(`${save('windows.json', `\ufeff${text.replaceAll('\n', '\r\n')}`)} --json`).stdout).toBe(plain);
  expect(plan('- --json', text).stdout).toBe(plain);
});

test('a fault is named by file and place, in one line', () => {
  const ragged = plan(save('ragged.json', JSON.stringify({ ...cycledPlan([2], 2), clone_mask: [[1, 0], [1]] })));
  expect(ragged).toMatchObject({ status: 2, stdout: '' });
  expect(ragged.stderr).toMatch(/^vgpu-ctl: ragged.json: clone_mask\[1\]: has 1 entries, but env_ids has 2.*\n$/);
  expect(plan(save('repr.json', '{"clone_mask": [\n[True]\n]}')).stderr).toMatch(/^vgpu-ctl: .*not JSON.*json.dump\n$/);
});

test("an uncloned asset is flagged, and its name can't drive the terminal", () => {
  const assets = [{ name: '\x1b[2Jrobot', rows: [0], cloning_contexts: ['physics'] }];
  const { stdout } = plan('-', JSON.stringify({ ...cycledPlan([1, 2], 4), replicate_physics: false, assets }));
  expect(stdout).toContain('NOT CLONED: \\x1b[2Jrobot will be missing from 3 envs: replicate_physics=false');
  expect(stdout).not.toContain('\x1b');
});

test('4,096 rows by 4,096 envs are planned, and a file past the limit is refused unread', () => {
  const ids = Array.from({ length: 4096 }, (_, id) => id);
  const paths = { sources: ids.map((id) => `/env_${id}/Cube`), destinations: ids.map(() => '/env_{}/Cube') };
  const mask = ids.map((row) => `[${'0,'.repeat(row)}1${',0'.repeat(4095 - row)}]`);
  const file = save('large.json', `${JSON.stringify(paths).slice(0, -1)},"clone_mask":[${mask}]}`);
  expect(JSON.parse(plan(`${file} --json`).stdout).policies.always.selfOnlyCalls).toBe(4096);

  truncateSync(join(folder, file), 2 ** 36);
  expect(plan(file)).toMatchObject({ status: 2, stderr: expect.stringContaining('over the limit of 320 MiB') });
});

test("the manual's Python dumps the rows before the cloner runs, and hands them on whole", () => {
  const cloner = join(folder, 'isaaclab_physx', 'cloner');
  mkdirSync(cloner, { recursive: true });
  writeFileSync(
    join(cloner, 'replicate.py'),
    `import os
def _replicate_instances(stage, copies, env_ids, has_usd_only_sources, exclude_self_replication):
    print(len(list(copies)), os.path.getsize("plan.json") > 0)
def by_position(copies): _replicate_instances(None, copies, [0, 1, 2], False, exclude_self_replication=True)
def by_name(copies):
    _replicate_instances(None, copies=copies, env_ids=[0, 1, 2], has_usd_only_sources=False, exclude_self_replication=True)
`,
  );
  const snippet = /```python\n(.*?)```/s.exec(readFileSync(join(packageRoot, 'docs/replication.md'), 'utf8'))![1];
  const copies = `iter([(("/ground", "/ground"), [-1]), (("/0/R", "/{}/R"), [0, 2, 1]),
    (("/0/C", "/{}/C"), [0, 2]), (("/1/C", "/{}/C"), [1]), ((None, "/{}/C"), [])])`;
  for (const call of ['by_position', 'by_name']) {
    const script = `${snippet}\nphysx.${call}(${copies})`;
    expect(execFileSync('python3', ['-c', script], { cwd: folder, encoding: 'utf8' })).toBe('5 True\n');
    expect(JSON.parse(plan('plan.json --json').stdout)).toMatchObject({
      rows: [{ targets: 2 }, { targets: 1, selfOnly: false }, { source: '/1/C', selfOnly: true }],
      unknownKeys: [],
    });
    rmSync(join(folder, 'plan.json'));
  }
});

test("a file from release 0.1.0's recipe opens whole", () => {
  const dumped = `{"sources": ["/0/R", "/0/C", "/1/C"], "destinations": ["/{}/R", "/{}/C", "/{}/C"], "env_ids": [0, 1],
    "clone_mask": [[true, true], [true, false], [false, true]], "assets": [{"name": "robot", "rows": [0],
    "spawned": false, "cloning_contexts": ["<class 'isaaclab_physx.cloner.replicate.PhysxReplicateContext'>"]},
    {"name": "cube", "rows": [1, 2], "spawned": true, "cloning_contexts": null}], "backend": "physx",
    "replicate_physics": false}`;
  expect(JSON.parse(plan('- --json', dumped).stdout)).toMatchObject({
    assets: [
      { name: 'robot', route: 'none' },
      { name: 'cube', route: 'usd', selfOnlyRows: 2 },
    ],
    uncloned: [{ asset: 'robot', cause: 'replicate_physics' }],
    unknownKeys: [],
  });
});
