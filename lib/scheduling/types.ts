import type { ChildProcess, IOType } from 'node:child_process';
import type { Stream } from 'node:stream';
import type { Card } from '../core/addon/types';
import type { Launch, LaunchOptions } from '../quota/launch/types';

export interface PlacementOptions {
  /** The cards that the job may use, by NVML's index or by UUID. Default: all that the caller can see. */
  device?: string | number | readonly (string | number)[];
  /** The room to keep for it on each card: a size such as `6GiB` or `25%`, or a number of bytes. */
  reserve?: string | number;
  /** The rest need `reserve`. How many cards it takes, all or none. Default: 1. */
  cards?: number | string;
  /** Whether it gives way to a job of higher priority. */
  preemptible?: boolean;
  /** Between SIGTERM and SIGKILL when it does: a time such as `90s`, or a number of seconds. Default: 30. */
  grace?: string | number;
  /** Give up after this long in the queue. Default: never. */
  wait?: string | number;
}

export interface JobOptions extends LaunchOptions, PlacementOptions {}

interface WaitOptions extends Omit<JobOptions, 'ownerPid'> {
  /** Leaves the queue. It has no effect once the job has its room. */
  signal?: AbortSignal;
  /** Called with the job's place, and what it waits for, when it begins to wait and as it moves up. */
  onWait?: (line: string) => void;
}

type Stdio = IOType | 'inherit' | Stream | number;

export interface SpawnOptions extends WaitOptions {
  cwd?: string;
  /** As for Node's `spawn`, for the first three descriptors. Default: `inherit`. */
  stdio?: IOType | readonly [Stdio, Stdio, Stdio];
}

export interface ReserveOptions extends Omit<WaitOptions, 'preemptible' | 'grace'> {
  reserve: string | number;
}

type JobCard = Pick<Card, 'index' | 'uuid' | 'name'>;

export interface JobEnd {
  exitCode: number | null;
  signal: NodeJS.Signals | null;
  /** It gave way to a job of higher priority, and should be run again. Its exit code is then 75. */
  wasPreempted: boolean;
}

export interface RunningJob extends Pick<Launch, 'group' | 'notes' | 'report'> {
  /** With a reserve this is the command's launcher, which passes signals on and ends as the command does. */
  child: ChildProcess;
  /** In the order in which CUDA shows them to it. Empty without `reserve` or `device`. */
  cards: JobCard[];
  ended: Promise<JobEnd>;
}

export interface Reservation extends Omit<Launch, 'release'> {
  cards: JobCard[];
  /** Gives the room back, once no process that was started with `env` is using a card. */
  release(): Promise<void>;
}
