// The order of the test files. A long one that started last would keep the run going with the cores idle.
import { BaseSequencer, type TestSpecification } from 'vitest/node';

/** These compile the shim again, or wait far longer than their size suggests. */
const LONG =
  /test\/(stress\/|vulkan\/stack|scenarios\/(compute|turns)|compute\/|cli\/entry|probe\/|nesting\/model|load\/|ship\/portability)/;

export class LongestFirst extends BaseSequencer {
  override async sort(files: TestSpecification[]): Promise<TestSpecification[]> {
    const rank = ({ moduleId }: TestSpecification) => (LONG.test(moduleId) ? 0 : 1);
    return (await super.sort(files)).toSorted((a, b) => rank(a) - rank(b));
  }
}
