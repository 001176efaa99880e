// The simulator's declarations and look-ups beside NVIDIA's own headers and library.
import { execFileSync, spawnSync } from 'node:child_process';
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { packageRoot, simulatorDir } from '../../lib/core/paths';
import { OUT } from '../../lib/harness/agent';
import { exportsOf, locate, readelf, realDriverDir, simulated, vendorHeaders } from '../support';

const source = join(packageRoot, 'cuda-shim', 'simulator');
const flags = ['-D_GNU_SOURCE', '-I', source];
const vendorFlags = [...flags, '-DVENDOR_HEADERS', '-isystem', vendorHeaders];
const noHeaders = !existsSync(join(vendorHeaders, 'cuda.h'));
const realDriver = join(realDriverDir, 'libcuda.so.1');

/** Every constant, and the size of every struct and the offset of each of its fields. */
function facts(text: string): string[] {
  const constants = [...text.matchAll(/(?<=^ {2})\w+(?= = )|(?<=^RESULT\()\w+/gm)].map(([name]) => name);
  const layouts = [...text.matchAll(/^typedef (?:struct|union) \{\n(.*?)\n\} (\w+);/gms)].flatMap(([, body, type]) => {
    const outer = body!.replace(/union \{[^}]*\}(?= \w)/g, '');
    const fields = [...outer.matchAll(/(\w+)(?:\[\d+\])?[,;]/g)].map(([, name]) => `offsetof(${type}, ${name})`);
    return [`sizeof(${type})`, ...fields];
  });
  return [...constants, ...layouts];
}

describe.for([
  ['cuda', ['api.h', 'constants.h', 'results.def']],
  ['nvml', ['api.h', 'results.def']],
] as const)('%s', ([api, headers]) => {
  test('each export has the vendor’s signature', (t) => {
    t.skip(noHeaders, `${vendorHeaders} has no cuda.h`);
    const files = readdirSync(join(source, api)).filter((file) => file.endsWith('.c'));
    const paths = files.map((file) => join(source, api, file));
    const { status, stderr } = spawnSync('cc', ['-fsyntax-only', '-w', ...vendorFlags, ...paths], { encoding: 'utf8' });
    expect([status, stderr]).toEqual([0, '']);
  });

  test('constants and layouts are the vendor’s', (t) => {
    t.skip(noHeaders, `${vendorHeaders} has no cuda.h`);
    const all = facts(headers.map((header) => readFileSync(join(source, api, header), 'utf8')).join('\n'));
    const lines = all.map((fact) => `printf("${fact} %lld\\n", (long long)${fact});`).join('\n');
    const input = `#include <stddef.h>\n#include <stdio.h>\n#include "${api}/api.h"\nint main(void) {${lines}}`;
    const program = join(simulated(t).home, 'facts');
    const [ours, theirs] = [flags, vendorFlags].map((options) => {
      execFileSync('cc', ['-w', ...options, '-x', 'c', '-', '-o', program], { input });
      return execFileSync(program, { encoding: 'utf8' }).split('\n');
    });
    expect(ours!.length).toBeGreaterThan(50);
    expect(ours).toEqual(theirs);
  });
});

test.for(['libcuda.so.1', 'libnvidia-ml.so.1', 'old/libcuda.so.1'])(
  '%s has its soname, and binds to itself',
  (file) => {
    const dynamic = readelf('-d', join(simulatorDir, file));
    expect(dynamic).toContain(`soname: [${file.replace('old/', '')}]`);
    expect(dynamic).toContain('SYMBOLIC');
  },
);

test('cuGetProcAddress picks the export that NVIDIA’s driver picks', async (t) => {
  t.skip(!existsSync(realDriver), `${realDriverDir} has no libcuda.so.1`);
  const m = simulated(t);
  const simulatedDriver = join(simulatorDir, 'libcuda.so.1');
  const exported = [...exportsOf(simulatedDriver).keys()].filter((name) => name.startsWith('cu'));
  const names = [...new Set(exported.map((name) => name.replace(/_.*/, ''))), 'cuNoSuchCall'];
  const versions = [
    10000, 10010, 10020, 11000, 11010, 11020, 11030, 11040, 11060, 12000, 12020, 12030, 12050, 12080, 13000, 99000,
  ];
  const questions = names.flatMap((name) =>
    versions.flatMap((version) => [0, 2].map((flag) => [name, version, flag] as const)),
  );

  async function answers(library: string, env: NodeJS.ProcessEnv) {
    const { cuda, agent } = m.bare(env);
    const getter = await cuda.address('cuGetProcAddress_v2');
    const base = getter - (await locate(agent, getter)).offset;
    const named = new Map([...exportsOf(library)].map(([name, offset]) => [base + offset, name]));
    const ask = async ([name, version, flag]: (typeof questions)[number]) => {
      const why = Buffer.alloc(4);
      const { status, value } = await cuda.attempt('cuGetProcAddress_v2', name, OUT, version, flag, why);
      return named.get(value) ?? `error ${status}, status ${why.readInt32LE()}`;
    };
    return Promise.all(questions.map(ask));
  }

  const [ours, theirs] = [
    await answers(simulatedDriver, {}),
    await answers(realDriver, { LD_LIBRARY_PATH: realDriverDir }),
  ];
  // Some exports are not simulated, and then an older one may stand in.
  const simulable = (answer: string) => answer.startsWith('error') || exported.includes(answer);
  const wrong = questions.flatMap((question, i) =>
    ours[i] !== theirs[i] && simulable(theirs[i]!) ? `${question}: ${ours[i]}, not ${theirs[i]}` : [],
  );
  expect(wrong).toEqual([]);
  expect(theirs.filter(simulable).length).toBeGreaterThan(0.95 * questions.length);
  const real = exportsOf(realDriver);
  expect(exported.filter((name) => !real.has(name))).toEqual([]);
});
