// In CI every tool is installed, so a skipped test means a broken install. This reporter then fails the run.
import type { Reporter, TestCase, TestModule } from 'vitest/node';

/** A skip whose note starts like this is about the driver's profile or a GPU, which no install can change. */
const EXCUSED = /^(this driver|needs a GPU)/;

function wronglySkipped(test: TestCase): boolean {
  const result = test.result();
  const chosen = test.project.globalConfig.testNamePattern?.test(test.fullName.replaceAll(' > ', ' ')) ?? true;
  return chosen && result.state === 'skipped' && !EXCUSED.test(result.note ?? '');
}

export default class NoSkips implements Reporter {
  onTestRunEnd(modules: readonly TestModule[]): void {
    for (const test of modules.flatMap((module) => [...module.children.allTests()]).filter(wronglySkipped)) {
      const { note } = test.result() as { note?: string };
      const why = note ?? 'see its skipIf or its hooks';
      console.error(`FAIL ${test.module.relativeModuleId} > ${test.fullName}: skipped, which CI forbids (${why})`);
      process.exitCode = 1;
    }
  }
}
