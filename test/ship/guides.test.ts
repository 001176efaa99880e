// The files of deploy/ that the guides for Compose, Slurm, systemd and Jupyter give, under those tools themselves.
// The driver is the simulator, and its figures are the judge.
import { chmodSync, cpSync, existsSync, mkdirSync, readFileSync, statSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { packageRoot, workloadPath } from '../../lib/core/paths';
import { background, bin, json, write } from '../cli/helpers';
import { eventually, GiB, type Machine, MiB, simulated } from '../support';
import { canRunContainers, driver, Podman } from './support/podman';
import { attempt, has, run, scratch, sharedFolder, toolsRoot } from './support/tools';

const newFolder = scratch();
const deployed = (...parts: string[]) => join(packageRoot, 'deploy', ...parts);
const tool = (name: string) => join(toolsRoot, 'guides', 'bin', name);
const holders = (m: Machine) => m.sim.truth().cards[0]!.processes.map(({ usedBytes }) => usedBytes);

/** Takes all that it is given, and holds it until its input ends. */
const GREEDY = ['hold', `bytes=${4 * MiB}`, 'blocks=100000'];

test.skipIf(!canRunContainers || !existsSync(tool('docker-compose')))(
  "Compose: the server's reserve holds against the notebook",
  async (t) => {
    const m = simulated(t, { cards: [{ bytes: 16 * GiB }] });
    const project = newFolder();
    const podman = new Podman(newFolder());
    t.onTestFinished(() => podman.removeContainers());
    await podman.base('base', {
      node: true,
      add: (root) => {
        cpSync(workloadPath('bench'), join(root, 'bin', 'bench'));
        write(
          join(root, 'bin', 'python'),
          `#!/bin/sh\nuntil test -e /work/go; do sleep 0.1; done\nexec bench ${GREEDY.join(' ')}\n`,
          0o755,
        );
      },
      steps: 'ENV PATH=/bin:/package/bin',
    });
    await m.cli('install', join(project, 'vgpu'));
    cpSync(deployed('compose', 'compose.yaml'), join(project, 'compose.yaml'));

    // In place of NVIDIA's runtime.
    const mounts = driver(m).flatMap((option) => /^--volume=(.*)/.exec(option)?.[1] ?? []);
    const service = (more: object) => `
      deploy: !reset null
      <<: ${JSON.stringify({
        network_mode: 'none',
        stdin_open: true,
        ulimits: { nofile: 1024, nproc: 4096 },
        environment: { VGPU_SIM_STATE: '/run/driver.state' },
        volumes: [...mounts, `${packageRoot}:/package:ro`, `${project}:/work`],
        ...more,
      })}`;
    const services = `services:\n  server:${service({})}\n  notebook:${service({ command: ['bench', ...GREEDY] })}\n`;
    write(join(project, 'compose.override.yaml'), services);

    const socket = join(project, 'podman.sock');
    const [file, ...args] = podman.command;
    background(t, file!, [...args, 'system', 'service', '--time=0', `unix://${socket}`], process.env);
    await eventually(() => existsSync(socket)).toBe(true);
    const env = {
      DOCKER_HOST: `unix://${socket}`,
      DOCKER_CONFIG: project,
      COMPOSE_PROJECT_NAME: 'lab',
      SERVER_IMAGE: 'localhost/base',
      NOTEBOOK_IMAGE: 'localhost/base',
      VGPU_MACHINE_DIR: sharedFolder(join(m.home, 'vgpu-machine'), 0o1777),
    };
    const compose = (...words: string[]) => run([tool('docker-compose'), ...words], { cwd: project, env });
    expect(await compose('--file', 'compose.yaml', 'config')).toContain('driver: nvidia');

    await compose('up', '--detach', '--pull=never', 'server');
    await eventually(async () => (await json(m, 'status --all')).reserves).toMatchObject([
      { bytes: 8 * GiB, state: 'running', priority: 'high', container: { name: 'lab-server-1' } },
    ]);
    await compose('up', '--detach', '--pull=never', 'notebook');
    await eventually(() => compose('logs', 'notebook')).toContain('"stoppedBy":2');
    expect(holders(m)[0]).toBeGreaterThan(7.5 * GiB);
    write(join(project, 'go'), '');
    await eventually(() => holders(m)[1]).toBe(8 * GiB);
  },
);

describe.skipIf(!has('systemd-analyze', 'systemd-tmpfiles'))('systemd', () => {
  test.for(['model-server.service', 'vgpu-ctl-serve.service'])('accepts %s, and its command runs', async (name, t) => {
    const m = simulated(t);
    const text = readFileSync(deployed('systemd', name), 'utf8')
      .replace('/usr/local/bin/vgpu-ctl', bin)
      .replace('/srv/model/serve', [workloadPath('bench'), ...GREEDY].join(' '))
      .replace('/var/lib/vgpu-ctl', `${m.home}/state --listen 0`);
    const unit = write(join(m.home, name), text, 0o644);
    expect(await attempt(['systemd-analyze', 'verify', unit])).toEqual({ status: 0, stdout: '', stderr: '' });

    const [file, ...args] = /^ExecStart=(.*)/m.exec(text)![1]!.split(' ');
    const service = background(t, file!, args, m.bareEnv());
    await service.says(/"stoppedBy":2|\/metrics/);
    expect(holders(m)).toEqual(name.startsWith('model') ? [8 * GiB] : []);
    process.kill(-service.pid, 'SIGTERM');
    await service.ended;
    expect((await json(m, 'status --all')).reserves).toEqual([]);
  });

  test.skipIf(process.getuid!() !== 0)("makes the machine's folder for all users", async () => {
    const root = newFolder();
    write(join(root, 'etc', 'passwd'), 'root:x:0:0::/root:/bin/sh\n');
    write(join(root, 'etc', 'group'), 'root:x:0:\n');
    await run(['systemd-tmpfiles', `--root=${root}`, '--create', deployed('systemd', 'vgpu-ctl.conf')]);
    expect(statSync(join(root, 'dev/shm/vgpu-machine')).mode & 0o7777).toBe(0o1777);
  });
});

test.skipIf(!existsSync(tool('jupyter')))(
  'Jupyter: a kernel keeps its reserve through an interrupt and a restart',
  async (t) => {
    const m = simulated(t, { cards: [{ bytes: 12 * GiB }] });
    const env = m.bareEnv({
      PATH: [dirname(tool('python')), dirname(bin), process.env.PATH].join(':'),
      HOME: m.home,
      JUPYTER_DATA_DIR: join(m.home, 'jupyter'),
    });
    await run([tool('jupyter'), 'kernelspec', 'install', '--user', deployed('jupyter', 'gpu-8g')], { env });
    const client = background(t, tool('python'), [join(__dirname, 'support', 'notebook.py')], env);
    for (const step of ['started', 'interrupted', 'restarted']) {
      await expect.poll(client.output, { timeout: 60_000 }).toContain(`${step}\n`);
      expect(holders(m), step).toEqual([8 * GiB]);
      client.child.stdin.write('\n');
    }
    expect(await client.ended, client.output()).toEqual({ code: 0, signal: null });
    await eventually(async () => (await json(m, 'status --all')).reserves).toEqual([]);
  },
);

const slurm = join(toolsRoot, 'slurm', 'usr');

test.skipIf(!canRunContainers || !existsSync(slurm) || !has('ip'))(
  "Slurm: a job's tasks share the memory of its shards",
  async (t) => {
    const m = simulated(t);
    const folder = m.home;
    chmodSync(folder, 0o755);
    await m.cli('install', join(folder, 'vgpu'));
    const prolog = readFileSync(deployed('slurm', 'task-prolog.sh'), 'utf8').replace('/opt/vgpu', join(folder, 'vgpu'));
    write(join(folder, 'task-prolog.sh'), prolog, 0o755);
    const libraries = join(slurm, 'lib', `${process.arch === 'x64' ? 'x86_64' : 'aarch64'}-linux-gnu`);
    for (const name of ['state', 'spool']) mkdirSync(join(folder, name));
    write(join(folder, 'gres.conf'), 'Name=gpu File=/dev/zero\nName=shard Count=24\n');
    const settings = `ClusterName=test SlurmctldHost=node(127.0.0.1) AuthType=auth/none CredType=cred/none SlurmUser=root
    PluginDir=${libraries}/slurm-wlm StateSaveLocation=${folder}/state SlurmdSpoolDir=${folder}/spool MailProg=/bin/true
    SlurmctldPidFile=${folder}/controller.pid SlurmdPidFile=${folder}/node.pid ProctrackType=proctrack/linuxproc
    SlurmdParameters=config_overrides CommunicationParameters=NoAddrCache MpiDefault=none
    SelectType=select/cons_tres SelectTypeParameters=CR_CPU GresTypes=gpu,shard TaskProlog=${folder}/task-prolog.sh`;
    const nodes =
      'NodeName=node NodeAddr=127.0.0.1 CPUs=4 Gres=gpu:1,shard:24\nPartitionName=all Nodes=ALL Default=YES\n';
    write(join(folder, 'slurm.conf'), `${settings.split(/\s+/).join('\n')}\n${nodes}`);
    write(join(folder, 'job.sh'), `#!/bin/sh\nsleep 600 | srun ${workloadPath('bench')} ${GREEDY.join(' ')}\n`, 0o755);

    // In namespaces of their own, so that the daemons have a network to themselves, and end with the test. They go
    // by their names, and slurmd looks for its step daemon in /usr/sbin.
    const cluster = `ip link set lo up; ip address add 192.0.2.1/32 dev lo; hostname node
    mount --bind ${folder}/sbin /usr/sbin
    /usr/sbin/slurmctld -D & /usr/sbin/slurmd -D &
    until sinfo --noheader --format=%T | grep -qx idle; do sleep 0.2; done
    sbatch --gres=shard:3 --ntasks=2 --chdir=${folder} --output=${folder}/job.log ${folder}/job.sh
    read end`;
    for (const name of ['slurmctld', 'slurmd', 'slurmstepd'])
      cpSync(join(slurm, 'sbin', `${name}-wlm`), join(folder, 'sbin', name));
    const env = m.bareEnv({ SLURM_CONF: join(folder, 'slurm.conf'), PATH: `${slurm}/bin:${process.env.PATH}` });
    env.LD_LIBRARY_PATH = [env.LD_LIBRARY_PATH, libraries, `${libraries}/slurm-wlm`].join(':');
    const daemons = background(t, 'unshare', ['-mnupf', '--mount-proc', '--kill-child', 'sh', '-ec', cluster], env);
    const log = () =>
      existsSync(join(folder, 'job.log')) ? readFileSync(join(folder, 'job.log'), 'utf8') : daemons.output();
    await expect
      .poll(log, { timeout: 40_000 })
      .toMatch(/("stoppedBy":2|error 2 from)[\s\S]*("stoppedBy":2|error 2 from)/);
    expect(m.sim.truth().cards[0]!.peakBytes).toBe(3000 * MiB);
  },
);
