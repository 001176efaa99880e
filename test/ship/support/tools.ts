// Finding and running the programs that these tests need. .ci/install.d/shipping.sh installs them all.
import { execFile, spawnSync } from 'node:child_process';
import { chmodSync, mkdirSync, mkdtempSync, rmSync } from 'node:fs';
import { homedir, tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll } from 'vitest';
import { testEnvironment } from '../../support';

export const toolsRoot = process.env.VGPU_TOOLS || join(homedir(), '.cache', 'vgpu-ctl');
export const deployTool = (name: string) => join(toolsRoot, 'deploy', 'bin', name);

/** For tests that compile or emulate. */
export const SLOW = 900_000;

export function has(...tools: string[]): boolean {
  return tools.every((tool) => spawnSync('sh', ['-c', 'command -v "$0"', tool]).status === 0);
}

export interface RunOptions {
  cwd?: string;
  env?: NodeJS.ProcessEnv;
  input?: string;
}

/** A user's environment: without what `npm test` adds for its own package. */
function userEnvironment(): NodeJS.ProcessEnv {
  const entries = Object.entries(testEnvironment()).filter(([name]) => !/^(npm_(?!config_)|VITEST)/.test(name));
  const path = process.env.PATH!.split(':').filter((folder) => !folder.includes('node_modules'));
  return {
    ...Object.fromEntries(entries),
    VGPU_TOOLS: toolsRoot,
    npm_config_local_prefix: undefined,
    PATH: path.join(':'),
  };
}

export function attempt([program, ...args]: string[], { cwd, env, input }: RunOptions = {}) {
  return new Promise<{ status: unknown; stdout: string; stderr: string }>((resolve) => {
    const options = { cwd, env: { ...userEnvironment(), ...env }, maxBuffer: 1 << 28 };
    const child = execFile(program!, args, options, (error, stdout, stderr) =>
      resolve({ status: error ? (error.code ?? error.signal) : 0, stdout, stderr }),
    );
    child.stdin!.on('error', () => {}).end(input);
  });
}

/** The output of a command that must succeed. */
export async function run(command: string[], options?: RunOptions): Promise<string> {
  const { status, stdout, stderr } = await attempt(command, options);
  if (status !== 0) throw new Error(`${command.join(' ')} ended with ${status}:\n${stdout}\n${stderr}`);
  return stdout;
}

export function sharedFolder(path: string, mode = 0o777): string {
  mkdirSync(path, { recursive: true });
  chmodSync(path, mode);
  return path;
}

/** Call at the top of a test file. Returns a maker of folders that go when the file's tests end. */
export function scratch(): () => string {
  const folders: string[] = [];
  afterAll(() => {
    for (const folder of folders) rmSync(folder, { recursive: true, force: true, maxRetries: 3 });
  });
  return () => {
    folders.push(mkdtempSync(join(tmpdir(), 'vgpu-ship-')));
    return folders.at(-1)!;
  };
}
