// The order of the test files. A long one that started last would keep the run going with the cores idle.
import { BaseSequencer, type TestSpecification } from 'vitest/node';

/** These compile the shim again, or wait for half a minute. */
const LONG = /test\/(stress\/(sanitizers|walk)|vulkan\/stack|scenarios\/compute|cli\/entry|probe\/)/;

export class LongestFirst extends BaseSequencer {
  override async sort(files: TestSpecification[]): Promise<TestSpecification[]> {
    // The profiles' files are short. They stay together, since a worker is only kept for the same project.
    const rank = ({ moduleId, project }: TestSpecification) =>
      LONG.test(moduleId) ? 0 : project.name === 'default' ? 1 : 2;
    return (await super.sort(files)).toSorted((a, b) => rank(a) - rank(b));
  }
}
