import { VgpuError } from '../../../core/errors';
import { callRows } from './calls';
import { commandRows } from './commands';
import { computeRows } from './compute';
import { holdingRows } from './holding';
import { neighbourRows } from './neighbours';
import { processRows } from './process';
import { pytorchRows } from './pytorch';
import { queueRows } from './queue';
import type { Row, Site } from './row';
import { vulkanRows } from './vulkan';

export type { Row, Site } from './row';

function matches(row: Row, name: string): boolean {
  return name.endsWith('*') ? row.id.startsWith(name.slice(0, -1)) : row.id === name;
}

/** `only` has rows' ids, the start of some with `*`, or sections. Only a section leaves its wide rows to `wide`. */
export function chooseRows(
  site: Site,
  { only = [], wide = false }: { only?: readonly string[]; wide?: boolean },
): Row[] {
  const all = [
    ...callRows(site),
    ...vulkanRows(site),
    ...processRows,
    ...commandRows,
    ...holdingRows,
    ...computeRows,
    ...neighbourRows,
    ...queueRows(),
    ...pytorchRows,
  ];
  const usual = all.filter((row) => wide || !row.wide);
  if (!only.length) return usual;

  const chosen = only.flatMap((given) => {
    const name = given.trim().toLowerCase();
    const found = [...usual.filter((row) => row.section === name), ...all.filter((row) => matches(row, name))];
    if (found.length) return found;
    const sections = [...new Set(all.map((row) => row.section))].join(', ');
    throw new VgpuError(
      'USAGE',
      `There is no row "${given}". Give a section (${sections}), or a row of: vgpu-ctl bench --list`,
    );
  });
  return all.filter((row) => chosen.includes(row));
}
