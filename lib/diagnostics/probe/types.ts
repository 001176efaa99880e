import type { Processes } from './processes';
import type { Recorder } from './recorder';

export type Measurement = (processes: Processes, record: Recorder) => Promise<void>;
