// The Python that has the frameworks, and the workloads that run in it.
import { spawnSync } from 'node:child_process';
import { join } from 'node:path';
import type { TestContext } from 'vitest';
import { Workload } from '../../lib/harness';

const python = process.env.VGPU_TEST_PYTHON || 'python3';

export function needModules(t: TestContext, ...modules: string[]): void {
  for (const module of modules) {
    const { status, error } = spawnSync(python, ['-c', `import importlib.util as u; assert u.find_spec("${module}")`]);
    const lack = error ? `there is no ${python}` : `${python} has no ${module}`;
    t.skip(status !== 0, `${lack} (VGPU_TEST_PYTHON names another Python)`);
  }
}

/** Starts a file of workloads/, which reports in lines of JSON. `under` is a command that runs it. */
export function workload(t: TestContext, [script, ...args]: string[], env: NodeJS.ProcessEnv, under: string[] = []) {
  const onText = (text: string) => process.stderr.write(text);
  const child = new Workload([...under, python, '-B', join(__dirname, 'workloads', script!), ...args], { env, onText });
  t.onTestFinished(() => void child.kill());
  const closed = child.ended.then(({ status, signal }) => [status, signal]);
  const explain = async () => {
    const [status, signal] = await closed;
    const last = child.stderr.trim().split('\n').reverse();
    throw new Error(
      `it ended with ${signal ?? `status ${status}`}: ${last.find((line) => /Error/.test(line)) ?? last[0]}`,
    );
  };
  return {
    pid: child.pid,
    next: () => child.next().catch(explain),
    closed,
    resume: () => child.process.stdin!.end('\n'),
  };
}

/** What fails with no shim says nothing about one. */
export function orSkip<T>(t: TestContext, reference: Promise<T>): Promise<T> {
  return reference.catch((error) => t.skip(`it fails with no shim too: ${error.message}`));
}
