import { copyFileSync, existsSync, mkdirSync, readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { driverInstalled } from '../../lib/core/cards';
import { shimPath } from '../../lib/core/paths';
import { checkManifests } from '../../lib/diagnostics/doctor/manifests';
import { listVulkanDevices, softwareVulkan } from '../../lib/harness/vulkan';
import { wrapper } from '../support/system';
import { GiB } from '../support/target';
import { workbench } from './workbench';

const bench = workbench();
const vulkan = await softwareVulkan();
const noVulkan = { VK_DRIVER_FILES: '/absent.json', VK_ICD_FILENAMES: '/absent.json' };

/** The checks by name, on a simulated machine that doctor takes for a real one. */
function examine(env = {}, machine = {}, prefix: string[] = []) {
  const { json, status } = bench.cli(['doctor', '--json'], { ...bench.asReal(machine), ...noVulkan, ...env }, prefix);
  for (const check of json.checks) if (['fail', 'warn'].includes(check.status)) expect(check.fix).toMatch(/\w/);
  expect(status).toBe(json.holds ? 0 : 1);
  return { holds: json.holds, ...Object.fromEntries(json.checks.map((check) => [check.name, check])) };
}

const is = (status: string, detail = '') => ({ status, detail: expect.stringContaining(detail) });

test.skipIf(!vulkan)('every check passes on the simulator, and no ledger is left (needs lavapipe)', () => {
  const home = bench.folder();
  const { stdout, status } = bench.cli(['doctor', '--simulate'], { VGPU_HOME: home });
  expect(stdout).toMatch(/^Simulated GPU/);
  expect([...stdout.matchAll(/^ok +(\w+)/gm)].map((match) => match[1]).join(' ')).toBe(
    'driver shim settings ledger machine preloads manifests cuda nvml layer vulkan',
  );
  expect(stdout).toContain('A limit holds here, in CUDA and in Vulkan.');
  expect(status).toBe(0);
  expect(readdirSync(home, { recursive: true }).filter((name) => /\.ledger$/.test(String(name)))).toEqual([]);
});

test.skipIf(!vulkan)('with the layer off, the Vulkan trial fails and the CUDA one does not (needs lavapipe)', () => {
  const checks = examine(
    { ...vulkan!.env, VGPU_DISABLE_VULKAN: '1' },
    { cards: [{ bytes: 8 * GiB, uuid: vulkan!.uuid }] },
  );
  expect(checks).toMatchObject({ holds: false, cuda: is('ok'), layer: is('fail'), vulkan: is('fail') });
});

test('a machine without Vulkan passes, and gives the limit that applies', () => {
  expect(examine({ CUDA_DEVICE_MEMORY_LIMIT: '8g', LD_PRELOAD: 'libm.so.6' })).toMatchObject({
    holds: true,
    settings: is('ok', '8GiB (from environment)'),
    preloads: is('ok', 'libm.so.6'),
    cuda: is('ok'),
    vulkan: is('skip'),
  });
});

test('inside a limited container, the trial stays under its limit', () => {
  const pod = {
    LD_PRELOAD: shimPath,
    CUDA_DEVICE_MEMORY_LIMIT: '1g',
    CUDA_DEVICE_MEMORY_SHARED_CACHE: join(bench.folder(), 'pod.cache'),
  };
  expect(examine(pod)).toMatchObject({ holds: true, cuda: is('ok', 'under a limit of 1 GiB'), nvml: is('ok') });
});

test.skipIf(driverInstalled())('with no driver it says so, and tries nothing', () => {
  expect(examine({ LD_LIBRARY_PATH: '' })).toMatchObject({
    holds: false,
    driver: is('fail', 'libcuda.so.1'),
    shim: is('ok'),
    cuda: is('skip'),
  });
});

test('hidden cards are put down to CUDA_VISIBLE_DEVICES', () => {
  expect(examine({ CUDA_VISIBLE_DEVICES: '7' }).driver).toMatchObject({
    status: 'fail',
    fix: expect.stringContaining("which is '7'"),
  });
});

test('a shim that is switched off fails the trial itself', () => {
  expect(examine({ CUDA_DISABLE_CONTROL: 'true' })).toMatchObject({
    settings: is('fail', 'CUDA_DISABLE_CONTROL'),
    cuda: is('fail', 'was granted'),
  });
});

test('a limit that cannot be read is named', () => {
  expect(examine({ CUDA_DEVICE_MEMORY_LIMIT: 'lots' }).settings).toMatchObject(is('fail', 'CUDA_DEVICE_MEMORY_LIMIT'));
});

test('a ledger without a folder, or of another kind, fails', () => {
  expect(examine({ VGPU_LEDGER: '/absent/group.ledger' }).ledger).toMatchObject(is('fail', '/absent'));
  const foreign = join(bench.folder(), 'group.ledger');
  writeFileSync(foreign, 'not a ledger');
  expect(examine({ VGPU_LEDGER: foreign }).ledger).toMatchObject(is('fail', foreign));
});

test('a full folder fails', (t) => {
  const home = bench.folder();
  const prefix = [
    ...wrapper(t, 'unshare', '-rm'),
    'sh',
    '-ec',
    'mount -t tmpfs -o size=64k full "$0"; exec "$@"',
    home,
  ];
  expect(examine({ VGPU_HOME: home }, {}, prefix)).toMatchObject({ holds: false, ledger: is('fail', '64 KiB free') });
});

test('another shim, a second copy of ours, and a preload that is not there are each named', () => {
  const rival = bench.compile('nvoptix.c', 'libvgpu.so');
  expect(examine({ LD_PRELOAD: rival }).preloads).toMatchObject(is('fail', rival));

  const copy = join(bench.folder(), 'libvgpu.so');
  copyFileSync(shimPath, copy);
  expect(examine({ LD_PRELOAD: `${shimPath}:${copy}` }).preloads).toMatchObject(is('fail', 'two copies'));
  expect(examine({ LD_PRELOAD: '/absent/libvglfaker.so' }).preloads).toMatchObject(is('warn', 'libvglfaker.so'));
});

test.each([
  [{ nvmlPids: 'host' }, is('ok')],
  [{ nvmlPids: 'none' }, is('warn', 'does not show our processes')],
  [{ nvml: 'notLoaded' }, is('warn', 'no figures')],
])('with %j the limit holds, and NVML is judged for itself', (machine, nvml) => {
  expect(examine({}, machine)).toMatchObject({ holds: true, cuda: is('ok'), nvml });
});

test('a card with no room for a context is not taken for a limit that holds', () => {
  expect(
    examine({}, { cards: [{ bytes: 8 * GiB }], neighbourBytes: 8 * GiB - 2 ** 20, reservedBytes: 0 }).cuda,
  ).toMatchObject(is('fail'));
});

test.each([
  ['it is a folder', (path) => mkdirSync(path)],
  ['it is empty', (path) => writeFileSync(path, '')],
  ['cannot open shared object file', () => undefined],
  ['invalid ELF header', (path) => writeFileSync(path, '<html>Not found</html>'.repeat(9))],
])('a preloaded libvgpu.so fails by name where %s', (why, make) => {
  const path = join(bench.folder(), 'libvgpu.so');
  make(path);
  expect(examine({ LD_PRELOAD: path })).toMatchObject({
    holds: false,
    preloads: is('fail', `${path} is in LD_PRELOAD, but does not load (${why})`),
  });
});

test.skipIf(!vulkan)(
  'two manifests for one driver are a warning, as the loader lists its card twice (needs lavapipe)',
  async () => {
    const folder = bench.folder();
    const manifest = {
      file_format_version: '1.0.0',
      ICD: { library_path: vulkan!.env.VGPU_SIM_VULKAN, api_version: '1.3.0' },
    };
    const paths = ['a.json', 'b.json'].map((name) => join(folder, name));
    for (const path of paths) writeFileSync(path, JSON.stringify(manifest));
    const env = { VK_DRIVER_FILES: paths.join(':') };
    expect(await listVulkanDevices({ ...process.env, ...env })).toHaveLength(2);
    expect(examine(env)).toMatchObject({ holds: true, manifests: is('warn', paths.join(' and ')) });
  },
);

// No variable takes /etc out of the search.
test.skipIf(existsSync('/etc/vulkan/icd.d/nvidia_icd.json')).each([
  ['warn', { library_path: 'libGLX_nvidia.so.0' }],
  ['warn', { library_path: 'libEGL_nvidia.so.0' }],
  ['ok', { library_path: 'libGLX_nvidia.so.0', library_arch: '32' }],
  ['ok', { library_path: '/absent/libGLX_nvidia.so.0' }],
  ['ok', { library_path: 'libvulkan_other.so' }],
  ['ok', null],
])("it is %s if another of the loader's folders has the manifest %j", (status, ICD) => {
  const [first, second] = [{ library_path: 'libGLX_nvidia.so.0' }, ICD].map((each) => {
    const root = bench.folder();
    mkdirSync(join(root, 'vulkan', 'icd.d'), { recursive: true });
    writeFileSync(join(root, 'vulkan', 'icd.d', 'nvidia_icd.json'), JSON.stringify({ ICD: each }));
    return root;
  });
  expect(checkManifests({ XDG_CONFIG_HOME: first, XDG_DATA_DIRS: `${second}:${second}/` }).status).toBe(status);
});
