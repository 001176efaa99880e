import { workloadPath } from '../../../core/paths';
import { GiB, newGroup, WorkloadError } from '../../../harness';
import { type RtxEvent, type RtxMode, rtxArguments } from '../../../harness/vulkan';
import type { Measurement } from '../statistics';
import type { Row, Site } from './row';

interface VulkanCall extends Pick<Row, 'id' | 'title' | 'resolution' | 'target'> {
  mode: RtxMode;
  computePercent?: number;
}

const CALLS: VulkanCall[] = [
  {
    id: 'vulkan-allocate',
    title: 'vkAllocateMemory and vkFreeMemory',
    mode: 'cost',
    resolution: 10,
    target: { atMost: 200 },
  },
  { id: 'vulkan-submit', title: 'vkQueueSubmit, no compute limit', mode: 'submit', resolution: 100 },
  {
    id: 'vulkan-submit-paced',
    title: 'vkQueueSubmit, compute budget left',
    mode: 'submit',
    computePercent: 90,
    resolution: 100,
  },
];

function vulkanRow({ simulated, card, vulkan }: Site, { mode: timed, computePercent, ...row }: VulkanCall): Row {
  return {
    ...row,
    title: `${row.title}${simulated ? ", on Mesa's software Vulkan" : ''}`,
    section: 'calls',
    unit: 'ns',
    added: true,
    wide: true,
    subjects: 'plain and ours',
    machine: { cards: [{ bytes: card.totalBytes, uuid: vulkan?.uuid }] },
    obstacle: (): string | undefined => (vulkan ? undefined : 'there is no Vulkan driver'),
    measure: async ({ sandbox, library }): Promise<Measurement> => {
      const limitBytes = Math.min(GiB, Math.floor((vulkan?.heapBytes ?? 0) / 2));
      const group = await newGroup(sandbox, library, { memoryBytes: limitBytes, computePercent });
      const run = async (mode: RtxMode): Promise<RtxEvent[]> => {
        const argv = [workloadPath('rtx'), ...rtxArguments(mode, { device: vulkan?.uuid, limitBytes })];
        const workload = sandbox.start<RtxEvent>(argv, { group, variables: vulkan?.env });
        const error = await workload.failure();
        const result = workload.lines.find((line) => line.event === 'result');
        if (result?.verdict === 'pass') return workload.lines;
        if (!result) throw error ?? new WorkloadError('failed', 'it ended without a result');
        throw new WorkloadError(mode === 'probe' ? 'not limiting' : 'failed', result.reason);
      };
      if (library) await run('probe');
      const cost = (await run(timed)).find((line) => line.event === 'cost');
      if (!cost) throw new WorkloadError('failed', 'it timed nothing');
      return { value: cost.ns };
    },
  };
}

export function vulkanRows(site: Site): Row[] {
  return CALLS.map((call) => vulkanRow(site, call));
}
