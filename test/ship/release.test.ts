// The release workflow's own commands: with the npm that it publishes with, against stand-ins on loopback for the rest.
import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { expect, type TestContext, test } from 'vitest';
import { parse } from 'yaml';
import { packageRoot } from '../../lib/core/paths';
import { has, run, scratch, toolsRoot } from './support/tools';

const newFolder = scratch();
const workflow = readFileSync(join(packageRoot, '.github/workflows/release.yml'), 'utf8');
const { jobs } = parse(workflow);
const tools = join(toolsRoot, 'publishing/bin');

/** GitHub's service for identity tokens, and a registry that takes a package only with a token got for one. */
async function standIns(t: TestContext) {
  const published: unknown[] = [];
  const server = createServer(async (request, response) => {
    const body = await text(request);
    const call = `${request.method} ${request.url!.split('?')[0]} ${request.headers.authorization}`;
    const answer = {
      'GET /identity Bearer of-the-job': { value: 'identity' },
      'POST /-/npm/v1/oidc/token/exchange/package/vgpu-ctl Bearer identity': { token: 'traded' },
      'PUT /vgpu-ctl Bearer traded': {},
    }[call];
    if (answer && request.method === 'PUT') published.push(JSON.parse(body));
    response.writeHead(answer ? 200 : 404, { 'content-type': 'application/json' }).end(JSON.stringify(answer ?? {}));
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  t.onTestFinished(() => void server.close());
  return { url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`, published };
}

test('the release is made first, and only the job that publishes has an identity', () => {
  expect(jobs.release).toMatchObject({ needs: ['check', 'try'], permissions: { contents: 'write' } });
  expect(jobs.publish).toMatchObject({ needs: 'release', permissions: { 'id-token': 'write' } });
  expect(workflow.match(/id-token|secrets\./g)).toEqual(['id-token']);
});

test.skipIf(!has(join(tools, 'npm'))).for([
  ['1.2.0', 'latest', false],
  ['1.2.0-rc.1', 'next', true],
] as const)('%s is released with the kit, and published as %s with no stored token', async (args, t) => {
  const [version, tag, prerelease] = args;
  const [cwd, HOME] = [newFolder(), newFolder()];
  const { url, published } = await standIns(t);
  const env = {
    HOME,
    PATH: `${HOME}:${tools}:/usr/bin:/bin`,
    GITHUB_ACTIONS: 'true',
    GITHUB_REF_NAME: `v${version}`,
    GITHUB_SERVER_URL: 'https://github.com',
    GITHUB_REPOSITORY: 'owner/vgpu-ctl',
    ACTIONS_ID_TOKEN_REQUEST_URL: `${url}/identity`,
    ACTIONS_ID_TOKEN_REQUEST_TOKEN: 'of-the-job',
    npm_config_registry: url,
    npm_config_update_notifier: 'false',
  };
  // Nothing of this machine's own npm settings may reach these commands.
  const settings = Object.entries(env).map(([name, value]) => `${name}=${value}`);
  const shell = (script: string) => run(['env', '-i', ...settings, 'bash', '-ec', script], { cwd });
  const step = (job: string, name: string) => shell(jobs[job].steps.find((each) => each.name?.startsWith(name)).run);
  expect(await shell('node --version')).toMatch(`v${jobs.publish.steps[0].with['node-version']}.`);

  writeFileSync(join(cwd, 'package.json'), JSON.stringify({ name: 'vgpu-ctl', version }));
  writeFileSync(join(HOME, 'gh'), '#!/bin/sh\necho "$@"', { mode: 0o755 });
  await step('pack', 'Name the repository');
  await shell('npm pack && rm package.json');
  const file = `vgpu-ctl-${version}.tgz`;
  expect(await step('release', 'Make the release')).toContain(`--prerelease=${prerelease} ${file} vgpu-kit.tar.xz`);
  await step('publish', 'Publish to npm');
  expect(published).toMatchObject([
    {
      'dist-tags': { [tag]: version },
      versions: { [version]: { repository: { url: 'git+https://github.com/owner/vgpu-ctl.git' } } },
      _attachments: { [file]: { data: readFileSync(join(cwd, file), 'base64') } },
    },
  ]);
});
