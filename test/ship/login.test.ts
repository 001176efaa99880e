// A login through OpenSSH's own server, into a replica of a HAMi pod that has not used its GPU. The accounts, the keys
// and the loopback interface are the container's.
import { chmodSync, cpSync, existsSync, mkdirSync, realpathSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterEach, beforeAll, describe, expect, test } from 'vitest';
import { packageRoot } from '../../lib/core/paths';
import { eventually, expectRoom, GiB, granted, MiB, simulated } from '../support';
import { HamiNode } from './support/hami';
import { canRunContainers, driver, EMPTIED, Podman, volume } from './support/podman';
import { attempt, run, scratch, toolsRoot } from './support/tools';

const newFolder = scratch();
const openssh = (path: string) => join(toolsRoot, 'ssh', 'usr', path);

const START_BARE = join(__dirname, 'support', 'start-bare.c');
const SSHD = ['/bin/sshd', '-D', '-e', '-f', '/etc/sshd_config'];
const SSH = 'ssh -F none -i /etc/key -o BatchMode=yes -o StrictHostKeyChecking=no -o LogLevel=error'.split(' ');
const LOGIN = ['env', '-i', 'PATH=/bin', ...SSH, '-o', 'UserKnownHostsFile=/dev/null', 'guest@127.0.0.1'];

async function addOpenSsh(root: string): Promise<void> {
  const programs = { sshd: openssh('sbin/sshd'), ssh: openssh('bin/ssh') };
  for (const [name, path] of Object.entries(programs)) cpSync(path, join(root, 'bin', name));
  for (const library of (await run(['ldd', ...Object.values(programs)])).match(/\/\S+(?= \(0x)/g)!)
    cpSync(realpathSync(library), join(root, library));
  mkdirSync(join(root, 'var/empty'), { recursive: true });
  for (const key of ['key', 'host_key'])
    await run([openssh('bin/ssh-keygen'), '-q', '-t', 'ed25519', '-N', '', '-C', key, '-f', join(root, 'etc', key)]);
  const files = {
    passwd: 'root:*:0:0::/:/bin/sh\nsshd:*:100:100::/var/empty:/bin/sh\nguest:*:1000:1000::/tmp:/bin/sh\n',
    group: 'root:x:0:\nsshd:x:100:\nguest:x:1000:\n',
    sshd_config:
      'ListenAddress 127.0.0.1\nHostKey /etc/host_key\nAuthorizedKeysFile /etc/key.pub\nPidFile none\nSetEnv PATH=/bin\n',
  };
  for (const [name, text] of Object.entries(files)) writeFileSync(join(root, 'etc', name), text);
  await run(['cc', START_BARE, '-static', '-o', join(root, 'bin/static-init')]);
}

describe.skipIf(!canRunContainers || !existsSync(openssh('sbin/sshd')))('an SSH login into an idle pod', () => {
  let podman: Podman;
  let setUid: string; // mounted, since an image's store may drop the bit

  beforeAll(async () => {
    podman = new Podman(newFolder());
    await podman.base('base', { add: addOpenSsh });
    setUid = join(newFolder(), 'set-uid');
    await run(['cc', START_BARE, '-o', setUid]);
    chmodSync(setUid, 0o4755);
  });
  afterEach(() => podman.removeContainers());

  test.for([
    ['as the entry point', [], []],
    ['with an emptied environment, as `service` does', [], ['env', '-i']],
    ['by another user, through a set-uid program', ['--user=1234'], ['set-uid']],
    ['by a static init that clears the environment', [], ['static-init']],
  ] as const)('has the pod’s limit, and shares it, with the server started %s', async ([, options, before], t) => {
    const m = simulated(t);
    chmodSync(m.sim.statePath, 0o666);
    const node = new HamiNode(m, podman);
    await run([join(packageRoot, 'bin/vgpu-ctl'), 'install', node.folder]);
    writeFileSync(join(node.folder, 'ld.so.preload'), `${node.hook}/libvgpu.so\n`);
    const pod = node.allocate('notebook', [2048], {}, [
      ...options,
      '--tmpfs=/run/sshd:mode=755',
      volume(setUid, '/bin/set-uid', 'suid'),
    ]);
    await run([...podman.run('--detach', ...driver(m), ...pod.options), 'base', ...before, ...SSHD]);
    const knock = () => attempt([...podman.command, 'exec', '--user=0', 'notebook', ...LOGIN, 'echo in']);
    await eventually(knock).toMatchObject({ status: 0, stdout: 'in\n' });
    expect(await m.peak()).toBe(0);

    const login = await podman.enter(m, 'notebook', ['--user=0'], [...LOGIN, EMPTIED[2]!]);
    expect((await login.agent.call('getuid')).status).toBe(1000);
    expect((await login.nvml.memory()).total).toBe(2 * GiB);
    await expectRoom(login.cuda, 2 * GiB - m.context);
    await granted(login.cuda.alloc(512 * MiB));
    await expectRoom((await podman.enter(m, 'notebook')).cuda, 1536 * MiB - 2 * m.context);
    expect(await m.peak()).toBe(2 * GiB);
  });
});
