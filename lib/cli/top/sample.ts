import { checkHealth, type HealthOptions, type HealthStatus, watchedHealth } from '../../monitor/health';
import { Pauses } from '../../monitor/health/pause';
import { stateFolder } from '../../monitor/health/store';
import { type MachineStatus, SURVEY_EVERY_MS as USE_EVERY_MS } from '../../monitor/machine';
import { MachineReader } from '../../monitor/machine/reader';
import { type GroupListing, type GroupOptions, listGroups } from '../../quota/groups';
import { picksGroup } from '../../quota/groups/locate';

export type TopOptions = GroupOptions & HealthOptions;

/** With a group picked, it has no more of the machine than that. */
export interface TopSample extends GroupListing, Partial<Omit<MachineStatus, keyof GroupListing>> {
  timeMs: number;
  /** Null until it is known, or if it can't be had: `healthError` then says why. */
  health: HealthStatus | null;
  healthError?: string;
}

/** Asking NVML wakes every card, so without a watcher it is done rarely. */
const SURVEY_EVERY_MS = 30_000;

/** Samples the groups at once, beside the latest health, which may be slow to come. */
export class Sampler {
  latest: Pick<TopSample, 'health' | 'healthError'> = { health: null };
  private surveyedAt = -Infinity;
  private asking = false;
  private readonly machine: MachineReader;
  private useAskedAt = -Infinity;

  constructor(
    private readonly options: TopOptions,
    private readonly signal?: AbortSignal,
  ) {
    this.machine = new MachineReader(options);
  }

  sample(): TopSample {
    const { machine, options } = this;
    const listing: GroupListing = picksGroup(options) ? machine.withComputeUse(listGroups(options)) : machine.read();
    return { timeMs: Date.now(), ...this.latest, ...listing };
  }

  /** Never rejects. */
  async refresh(): Promise<void> {
    await this.refreshHealth();
    const { health } = this.latest;
    if (!health || performance.now() - this.useAskedAt < USE_EVERY_MS) return;
    this.useAskedAt = performance.now();
    await this.machine.refreshHealthy(health, this.signal).catch(() => this.machine.forget());
  }

  private async refreshHealth(): Promise<void> {
    if (this.asking) return;
    this.asking = true;
    try {
      let health = await watchedHealth(this.options);
      const { watchedSince, overall } = this.latest.health ?? {};
      const isPaused: boolean = new Pauses(stateFolder(this.options)).current() !== null;
      const isOutdated: boolean = !!watchedSince || isPaused !== (overall?.reason === 'paused');
      if (!health && (isOutdated || performance.now() - this.surveyedAt >= SURVEY_EVERY_MS)) {
        this.surveyedAt = performance.now();
        health = await checkHealth({ ...this.options, remember: false, signal: this.signal });
      }
      if (health) this.latest = { health };
    } catch (error) {
      this.latest = { health: null, healthError: (error as Error).message };
    }
    this.asking = false;
  }
}

export async function sampleOnce(options: TopOptions): Promise<TopSample> {
  const sampler = new Sampler(options);
  await sampler.refresh();
  return sampler.sample();
}
