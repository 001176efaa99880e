// `vgpu-ctl install`, and the folder that it writes, under real processes.
import {
  chmodSync,
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  renameSync,
  statSync,
  writeFileSync,
} from 'node:fs';
import { dirname, join, resolve } from 'node:path';
import { expect, test } from 'vitest';
import { packageRoot } from '../../lib/core/paths';
import { install } from '../../lib/quota/install';
import { expectRefusalToStart, expectRoom, GiB, granted, limited, MiB, simulated } from '../support';
import { attempt, run, scratch } from './support/tools';

const newFolder = scratch();
const command = [join(packageRoot, 'bin/vgpu-ctl'), 'install'];
const listing = (folder: string) => readdirSync(folder, { recursive: true, encoding: 'utf8' }).sort();

function withConf(text: string): string {
  const folder = newFolder();
  writeFileSync(join(folder, 'vgpu.conf'), text);
  return folder;
}

test('writes three files that every user can read, whatever the umask', async () => {
  const root = newFolder();
  const output = await run(['sh', '-c', 'umask 077; exec "$@"', 'sh', ...command, 'a/vgpu', '--memory', '8g'], {
    cwd: root,
  });
  expect(output).toContain('Limit on each card: memory 8GiB\n');
  expect(output).toContain(`LD_PRELOAD=${root}/a/vgpu/libvgpu.so`);
  expect(listing(root).map((name) => `${(statSync(join(root, name)).mode & 0o777).toString(8)} ${name}`)).toEqual([
    '755 a',
    '755 a/vgpu',
    '755 a/vgpu/libvgpu.so',
    '644 a/vgpu/vgpu.conf',
    '755 a/vgpu/vulkan',
    '755 a/vgpu/vulkan/implicit_layer.d',
    '644 a/vgpu/vulkan/implicit_layer.d/vgpu.json',
  ]);
});

test('the folder can be moved, and holds against a larger limit with no Node on PATH', async (t) => {
  const m = simulated(t);
  const [first, moved] = [join(m.home, 'first'), join(m.home, 'moved')];
  const { manifest } = JSON.parse(await m.cli('install', first, '--memory', '2GiB', '--json'));
  renameSync(first, moved);

  const library = join(moved, 'libvgpu.so');
  const { cuda } = await m.start({ LD_PRELOAD: library, PATH: '/none', ...limited('20g') });
  await expectRoom(cuda, 2 * GiB - m.context);
  const path = manifest.replace(first, moved);
  expect(resolve(dirname(path), JSON.parse(readFileSync(path, 'utf8')).layer.library_path)).toBe(library);
});

test('with no limit given, the environment decides', async (t) => {
  const m = simulated(t);
  const { library, limits } = install(newFolder());
  expect(limits).toEqual([]);
  await expectRoom((await m.start({ LD_PRELOAD: library, ...limited('1g') })).cuda, GiB - m.context);
});

test('installing over a library in use replaces the file, and leaves its process alone', async (t) => {
  const m = simulated(t);
  const folder = newFolder();
  const { library } = install(folder, { memory: '2GiB' });
  const { agent, cuda } = await m.start({ LD_PRELOAD: library });
  await granted(cuda.alloc(512 * MiB));
  const before = { inode: statSync(library).ino, names: listing(folder) };

  install(folder);
  expect(statSync(library).ino).not.toBe(before.inode);
  expect(listing(folder)).toEqual(before.names);
  await expectRoom(cuda, 1536 * MiB - m.context);
  await expectRoom((await m.start({ LD_PRELOAD: library })).cuda, 1536 * MiB - 2 * m.context);
  expect(await agent.stop()).toMatchObject({ code: 0 });
});

test('a second install changes only the limits that it is given', () => {
  const edited =
    '# für Team A\r\nexport CUDA_DEVICE_MEMORY_LIMIT="4g"\r\nVGPU_GROUP=a\r\nCUDA_DEVICE_MEMORY_LIMIT_1=deny';
  const folder = withConf(edited);
  const text = () => readFileSync(join(folder, 'vgpu.conf'), 'utf8');
  install(folder);
  expect(text()).toBe(edited);

  install(folder, { memory: '6GiB', compute: 50 });
  expect(install(folder, { memory: '8GiB' }).limits).toMatchObject([
    { card: null, memory: '8GiB', compute: 50, strict: true },
    { card: 1, memory: 'deny' },
  ]);
  expect(text().startsWith(edited)).toBe(true);
  expect(text()).not.toContain('6GiB');
});

test.for([
  ['CRLF', '# limits\r\nCUDA_DEVICE_MEMORY_LIMIT=2g\r\n'],
  ['a byte-order mark', '\ufeffCUDA_DEVICE_MEMORY_LIMIT=2g'],
  ['quotes and export', 'export CUDA_DEVICE_MEMORY_LIMIT="2 GiB"\n'],
  ['comments and stray spaces', "\n  # half\n\tCUDA_DEVICE_MEMORY_LIMIT = '2g'  # of four \n\n"],
])('vgpu.conf reads the same with %s', async ([, text], t) => {
  const m = simulated(t);
  const { library, limits } = install(withConf(text!));
  expect(limits).toMatchObject([{ memory: '2GiB' }]);
  await expectRoom((await m.start({ LD_PRELOAD: library })).cuda, 2 * GiB - m.context);
});

test.for([
  ['an unknown key', 'CUDA_DEVICE_MEMORY_LIMT=2g', 'CUDA_DEVICE_MEMORY_LIMT'],
  ['a bad value', 'CUDA_DEVICE_MEMORY_LIMIT=lots', 'lots'],
  ['an open quote', 'CUDA_DEVICE_MEMORY_LIMIT="2g', '"2g'],
])('%s in vgpu.conf names its line, to the job and to install', async ([, line, culprit], t) => {
  const m = simulated(t);
  const folder = newFolder();
  const { library, conf } = install(folder);
  const text = `# limits\r\n\r\n${line}\r\n`;
  writeFileSync(conf, text);
  await expectRefusalToStart(m.spawn({ LD_PRELOAD: library }), `${conf} line 3`, culprit!);

  const { status, stderr } = await attempt([...command, folder, '--memory', '1GiB']);
  expect([status, stderr]).toEqual([1, expect.stringContaining(`${conf} line 3`)]);
  expect(readFileSync(conf, 'utf8')).toBe(text);
});

test.for([
  ['--memory', '8'],
  ['--memory', 'lots'],
  ['--compute', '150'],
])('%s %s is wrong usage, and nothing is written', async (args) => {
  const folder = join(newFolder(), 'vgpu');
  const { status, stderr } = await attempt([...command, folder, ...args]);
  expect([status, stderr]).toEqual([2, expect.stringContaining(args[1]!)]);
  expect(existsSync(folder)).toBe(false);
});

test('a place that cannot take the files gets one line, and keeps no draft', async () => {
  const folder = newFolder();
  writeFileSync(join(folder, 'file'), 'mine');
  mkdirSync(join(folder, 'taken/libvgpu.so/inside'), { recursive: true });
  for (const name of ['file', 'file/below', 'taken']) {
    const { status, stderr } = await attempt([...command, join(folder, name)]);
    expect([status, stderr]).toEqual([1, expect.stringMatching(/^vgpu-ctl: cannot install into .*\n$/)]);
  }
  expect(readFileSync(join(folder, 'file'), 'utf8')).toBe('mine');
  expect(listing(folder).join()).not.toContain('draft');
  expect((await attempt([...command, ''], { cwd: folder })).status).toBe(2);
});

test('says when the loader could not preload from that path', async () => {
  const { status, stderr } = await attempt([...command, join(newFolder(), 'my images')]);
  expect([status, stderr]).toEqual([0, expect.stringContaining('spaces')]);
});

test.for([
  ['VGPU_GROUP=team a', 'not a group name'],
  ['VGPU_LEDGER=team.ledger', 'relative path'],
])('refuses a vgpu.conf with %s, as the job would', ([line, cause]) => {
  const folder = withConf(`${line}\n`);
  expect(() => install(folder)).toThrow(cause);
  expect(listing(folder)).toEqual(['vgpu.conf']);
});

test('says how to open a folder or vgpu.conf that was there, and that other users cannot read', async () => {
  const folder = withConf('CUDA_DEVICE_MEMORY_LIMIT=2g\nCUDA_DEVICE_MEMORY_LIMIT_1=deny\n');
  chmodSync(folder, 0o700);
  chmodSync(join(folder, 'vgpu.conf'), 0o600);
  const fixes = (await attempt([...command, folder])).stderr.match(/chmod .*/g)!;
  expect(fixes).toHaveLength(2);
  await run(['sh', '-ec', fixes.join('\n')]);
  expect(await attempt([...command, folder])).toMatchObject({ status: 0, stderr: '' });
});

test('says that a size with no unit is bytes', async () => {
  const { status, stderr } = await attempt([...command, withConf('CUDA_DEVICE_MEMORY_LIMIT=8192\n')]);
  expect([status, stderr]).toEqual([0, expect.stringContaining('no job fits in 8KiB')]);
});
