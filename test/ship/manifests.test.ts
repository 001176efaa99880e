// The Kubernetes manifests against a real API server, and the workflows against actionlint.
import { type ChildProcess, spawn } from 'node:child_process';
import { generateKeyPairSync, randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { type AddressInfo, createServer } from 'node:net';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, test, vi } from 'vitest';
import { packageRoot } from '../../lib/core/paths';
import { manifestPath } from './support/kubernetes';
import { attempt, deployTool, has, run, scratch } from './support/tools';

const newFolder = scratch();

async function freePorts(count: number): Promise<number[]> {
  const servers = Array.from({ length: count }, () => createServer().listen(0, '127.0.0.1'));
  await Promise.all(servers.map((server) => once(server, 'listening')));
  const ports = servers.map((server) => (server.address() as AddressInfo).port);
  await Promise.all(servers.map((server) => once(server.close(), 'close')));
  return ports;
}

describe.skipIf(!has(...['etcd', 'kube-apiserver', 'kubectl'].map(deployTool)))('a real API server', () => {
  const servers: ChildProcess[] = [];
  let kubectl: string[];
  const env = { KUBECONFIG: '/dev/null' };
  const apply = (input: string, ...options: string[]) =>
    attempt([...kubectl, 'apply', '--validate=strict', '--warnings-as-errors', ...options, '-f-'], { env, input });
  const manifest = (name: string) => readFileSync(manifestPath(name), 'utf8');

  beforeAll(async () => {
    const folder = newFolder();
    const [client, peer, api] = (await freePorts(3)).map((port) => `127.0.0.1:${port}`);
    const [key, tokens, token] = [join(folder, 'key'), join(folder, 'tokens'), randomUUID()];
    const { privateKey } = generateKeyPairSync('rsa', { modulusLength: 2048 });
    writeFileSync(key, privateKey.export({ type: 'pkcs1', format: 'pem' }));
    writeFileSync(tokens, `${token},admin,admin,system:masters\n`);

    const serve = (name: string, flags: Record<string, string>) => {
      const args = Object.entries(flags).map(([flag, value]) => `--${flag}=${value}`);
      servers.push(spawn(deployTool(name), args, { cwd: folder, stdio: 'ignore' }));
    };
    serve('etcd', {
      'listen-client-urls': `http://${client}`,
      'advertise-client-urls': `http://${client}`,
      'listen-peer-urls': `http://${peer}`,
      'initial-advertise-peer-urls': `http://${peer}`,
      'initial-cluster': `default=http://${peer}`,
    });
    serve('kube-apiserver', {
      'etcd-servers': `http://${client}`,
      'bind-address': '127.0.0.1',
      'advertise-address': '127.0.0.1',
      'endpoint-reconciler-type': 'none',
      'secure-port': api!.split(':')[1]!,
      'cert-dir': folder,
      'token-auth-file': tokens,
      'service-account-issuer': `https://${api}`,
      'service-account-key-file': key,
      'service-account-signing-key-file': key,
      'service-cluster-ip-range': '10.0.0.0/24',
    });
    const trust = `--certificate-authority=${join(folder, 'apiserver.crt')}`;
    kubectl = [deployTool('kubectl'), `--server=https://${api}`, `--token=${token}`, trust, `--cache-dir=${folder}`];
    const patience = { timeout: 180_000, interval: 500 };
    await vi.waitFor(() => run([...kubectl, 'get', 'namespace', 'kube-system', 'default'], { env }), patience);
  });

  afterAll(() => Promise.all(servers.map((server) => server.kill('SIGKILL') && once(server, 'exit'))));

  test('takes the DaemonSet, and would not with a misspelt field', async () => {
    const misspelt = await apply(manifest('serve.yaml').replace('readOnly:', 'readonly:'));
    expect(misspelt.stderr).toContain('unknown field');
    expect(await apply(manifest('serve.yaml'))).toEqual({
      status: 0,
      stdout: 'daemonset.apps/vgpu-ctl created\n',
      stderr: '',
    });
  });

  test('takes the init-container example under the restricted Pod Security Standard', async () => {
    for (const command of [
      'create namespace tenant',
      'label namespace tenant pod-security.kubernetes.io/enforce=restricted',
      'create serviceaccount default --namespace=tenant',
    ]) {
      await run([...kubectl, ...command.split(' ')], { env });
    }
    const lax = await apply(manifest('init-container.yaml').replace('runAsNonRoot: true', ''), '--namespace=tenant');
    expect(lax.stderr).toContain('violates PodSecurity');
    expect(await apply(manifest('init-container.yaml'), '--namespace=tenant')).toMatchObject({ status: 0, stderr: '' });
  });
});

test.skipIf(!has(deployTool('actionlint')))('actionlint finds nothing in the workflows', async () => {
  const workflows = readdirSync(join(packageRoot, '.github/workflows')).map((name) => `.github/workflows/${name}`);
  expect(workflows).toContain('.github/workflows/release.yml');
  expect(await run([deployTool('actionlint'), ...workflows], { cwd: packageRoot })).toBe('');
});
