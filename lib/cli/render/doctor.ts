import { plural } from '../../core/text';
import type { Diagnosis } from '../../diagnostics/doctor';
import { formatTable } from './layout';

function conclusion({ holds, checks }: Diagnosis): string {
  const failed = checks.filter((check) => check.status === 'fail');
  if (!holds) return `${plural(failed.length, 'check')} failed: don't count on a limit here until that is mended.`;
  const held = (name: string): boolean => checks.some((check) => check.name === name && check.status === 'ok');
  if (!held('cuda')) return 'No check failed, but the limit was not put to the test.';
  return held('vulkan')
    ? 'A limit holds here, in CUDA and in Vulkan.'
    : 'A limit holds here in CUDA. It was not put to the test in Vulkan.';
}

export function renderDiagnosis(diagnosis: Diagnosis): string {
  const rows = diagnosis.checks.flatMap(({ name, status, detail, fix }) => [
    [status === 'fail' ? 'FAIL' : status, name, detail],
    ...(fix ? [['', '', `fix: ${fix}`]] : []),
  ]);
  return `${formatTable(rows)}\n\n${conclusion(diagnosis)}`;
}
