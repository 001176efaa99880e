import type { Processes } from './processes';
import type { Recorder } from './recorder';

export type Measurement = (processes: Processes, record: Recorder) => Promise<void>;

export const KIB = 2 ** 10;
export const MIB = 2 ** 20;
