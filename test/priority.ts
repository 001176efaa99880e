// There are more workers than cores, so the files that keep a core busy yield to those that run in real time.
import { getPriority, setPriority } from 'node:os';
import { expect } from 'vitest';

const BUSY = /test\/(stress\/|programs\/|compute\/|replication\/|vulkan\/(stack|rtx))[^/]*$/;

if (BUSY.test(expect.getState().testPath!)) setPriority(Math.max(getPriority(), 5));
