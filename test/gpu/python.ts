// The Python that has the frameworks, and the workloads that run in it.
import { spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import type { TestContext } from 'vitest';

const python = process.env.VGPU_TEST_PYTHON || 'python3';

export function needModules(t: TestContext, ...modules: string[]): void {
  for (const module of modules) {
    const { status, error } = spawnSync(python, ['-c', `import importlib.util as u; assert u.find_spec("${module}")`]);
    const lack = error ? `there is no ${python}` : `${python} has no ${module}`;
    t.skip(status !== 0, `${lack} (VGPU_TEST_PYTHON names another Python)`);
  }
}

/** Starts a file of workloads/, which reports in lines of JSON. */
export function workload(t: TestContext, [script, ...args]: string[], env: NodeJS.ProcessEnv) {
  const child = spawn(python, ['-B', join(__dirname, 'workloads', script!), ...args], { env });
  t.onTestFinished(() => void child.kill('SIGKILL'));
  let stderr = '';
  child.stderr.setEncoding('utf8').on('data', (text) => {
    stderr += text;
    process.stderr.write(text);
  });
  const closed = once(child, 'close');
  const lines = createInterface({ input: child.stdout })[Symbol.asyncIterator]();
  const next = async () => {
    const { value, done } = await lines.next();
    if (!done) return value.startsWith('{"') ? JSON.parse(value) : next();
    const [status, signal] = await closed;
    const last = stderr.trim().split('\n').reverse();
    throw new Error(
      `it ended with ${signal ?? `status ${status}`}: ${last.find((line) => /Error/.test(line)) ?? last[0]}`,
    );
  };
  return { pid: child.pid!, next, closed, resume: () => child.stdin.end('\n') };
}

/** What fails with no shim says nothing about one. */
export function orSkip<T>(t: TestContext, reference: Promise<T>): Promise<T> {
  return reference.catch((error) => t.skip(`it fails with no shim too: ${error.message}`));
}
