// The folder of results. A file is replaced whole, so that each is readable whenever the run is killed.
import { once } from 'node:events';
import * as fs from 'node:fs';
import { createServer } from 'node:net';
import { homedir } from 'node:os';
import { join } from 'node:path';
import { VgpuError } from '../../core/errors';
import { prepareOutFolder } from '../../core/folders';
import { lazySchema } from '../../core/lazy';
import { type Results, type Setting, STAGE_NAMES, type StageFile } from './types';
import { verdictOf } from './verdict';

const DRAFT = 'draft.tmp';
const FILES = ['results.json', 'summary.md', 'log.txt', 'profile.json', 'bench.json', 'bench.md', 'bench.svg', DRAFT];
const LOG_CHARACTERS: number = 2 * 2 ** 20;

const schema = lazySchema((z) =>
  z.looseObject({
    format: z.literal(1),
    machine: z.looseObject({}),
    stages: z.partialRecord(
      z.enum(STAGE_NAMES),
      z.looseObject({ seconds: z.number(), left: z.array(z.string()), checks: z.array(z.looseObject({})) }),
    ),
  }),
);

export class ResultsFolder {
  /** What earlier runs left here. */
  readonly earlier: Results | undefined;
  /** Paths to leave out of the files, and what stands for each. */
  readonly #private: [path: string, standIn: string][] = [];
  #log: string;
  #logChanged: boolean = false;

  private constructor(readonly path: string) {
    const names = fs.readdirSync(path).filter((name) => name !== DRAFT);
    const foreign = names.find((name) => !FILES.includes(name) || !names.includes('results.json'));
    if (foreign) throw this.#refusal(`already holds ${foreign}, which is not from a run of the kit`);
    this.earlier = names.length ? this.#readResults() : undefined;
    this.#log = names.includes('log.txt') ? fs.readFileSync(join(path, 'log.txt'), 'utf8') : '';
    if (homedir().length > 1) this.hide(`${homedir()}/`, '~/');
  }

  /** Makes the folder if need be, and keeps other runs out of it for as long as this process lives. */
  static async open(path: string): Promise<ResultsFolder> {
    prepareOutFolder(path);
    // An abstract socket's name is a lock that leaves no file behind.
    const { dev, ino } = fs.statSync(path, { bigint: true });
    await once(createServer().unref().listen(`\0vgpu-kit-${dev}-${ino}`), 'listening').catch((error) => {
      if (error.code === 'EADDRINUSE')
        throw new VgpuError(
          'USAGE',
          `another run is writing to ${path}. Wait for it, or give another folder to --out.`,
        );
    });
    return new ResultsFolder(path);
  }

  refuseToMix(setting: Setting): void {
    for (const key of ['simulated', 'profile', 'commit', 'gpu', 'driver'] as const) {
      if (!this.earlier || this.earlier[key] === setting[key]) continue;
      throw this.#refusal(`holds results with ${key}: ${this.earlier[key]}, and this run has ${key}: ${setting[key]}`);
    }
  }

  hide(path: string, standIn: string): void {
    this.#private.unshift([path, standIn]);
  }

  log(text: string): void {
    this.#log = (this.#log + text).slice(-LOG_CHARACTERS);
    this.#logChanged = true;
  }

  save(results: Results, summary: string): void {
    const stages = STAGE_NAMES.flatMap((name) => {
      const record = results.stages[name];
      return record ? [[name, { ...record, verdict: verdictOf(record) }]] : [];
    });
    this.write('results.json', `${JSON.stringify({ ...results, stages: Object.fromEntries(stages) }, null, 1)}\n`);
    this.write('summary.md', summary);
    if (this.#logChanged) this.write('log.txt', this.#log);
    this.#logChanged = false;
  }

  write(name: StageFile | 'results.json' | 'summary.md' | 'log.txt', text: string): void {
    const shown = this.#private
      .reduce((rest, [path, standIn]) => rest.replaceAll(path, standIn), text)
      .replace(/GPU-[\da-f]{8}(-[\da-f]{4,12})*/g, 'GPU-UUID');
    fs.writeFileSync(join(this.path, DRAFT), shown);
    fs.renameSync(join(this.path, DRAFT), join(this.path, name));
  }

  #readResults(): Results {
    try {
      const results: Results = JSON.parse(fs.readFileSync(join(this.path, 'results.json'), 'utf8'));
      schema().parse(results);
      return results;
    } catch {
      throw this.#refusal('holds a results.json that is not from this kit');
    }
  }

  #refusal(why: string): VgpuError {
    return new VgpuError('USAGE', `${this.path} ${why}. Give a new or empty folder to --out.`);
  }
}
