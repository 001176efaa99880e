// The checks that try a limit: a small allocation within it, and one past it, in each API.
import { setTimeout as sleep } from 'node:timers/promises';
import { listCards, pickCard } from '../../core/cards';
import { formatSize } from '../../core/text';
import { type CudaDevice, cleanEnvironment, launchApart, MiB, type Sandbox } from '../../harness';
import { type Agent, CUDA_ERROR_OUT_OF_MEMORY, CUDA_SUCCESS, Cuda, withAgent } from '../../harness/agent';
import { listVulkanDevices, type RtxDevice, runRtx } from '../../harness/vulkan';
import { readGroup } from '../../quota/groups';
import type { Launch } from '../../quota/launch';
import { attempt, type Finding, fail, ok, skip, warn } from './check';

const SMALL_BYTES: number = 4 * MiB;
const RECOGNITION_MS = 3000;

export const BYPASS_FIX =
  'Mend any check that failed above. If none did, run with LIBCUDA_LOG_LEVEL=4 and no other preload, and report the output.';
const NVML_FIX =
  'Give this container NVML: add utility to NVIDIA_DRIVER_CAPABILITIES, and check that nvidia-smi works.';

/** Room for the largest of contexts, and less than software Vulkan's heap. */
function trialLimit(device: CudaDevice): number {
  return Math.min(1536 * MiB, Math.floor(device.totalBytes / 2 / MiB) * MiB);
}

/** The shim's last line, which names cause and fix when it refuses to start. */
function lastLine(stderr: string): string {
  const line = stderr.trim().split('\n').at(-1);
  return line ? `: ${line}` : '';
}

function refusedByDriver(limit: number): Finding {
  return warn(
    'an allocation past the limit was refused, but not by the shim',
    `Free ${formatSize(2 * limit)} on the card, and run doctor again.`,
  );
}

async function tryCuda(agent: Agent, launch: Launch, limit: number): Promise<Finding> {
  const direct = agent.cuda;
  try {
    await direct.start();
  } catch (error) {
    const detail = `${(error as Error).message} under the shim${lastLine((await agent.stop()).stderr)}`;
    return fail(detail, 'Do as that message says. A context needs some 600 MiB free, on the card and under the limit.');
  }

  // The CUDA runtime, and so every framework, comes by the second route.
  const routes = (await direct.address('cuGetProcAddress')) ? [direct, new Cuda(agent, 'cuGetProcAddress')] : [direct];
  for (const cuda of routes) {
    const within = await cuda.alloc(SMALL_BYTES);
    if (within.status !== CUDA_SUCCESS) {
      return fail(
        `${formatSize(SMALL_BYTES)} within the limit failed with error ${within.status}`,
        "Free memory on the card or in the group; 'vgpu-ctl status' shows who holds it.",
      );
    }
    // With the context and the block above, this is past the limit.
    const past = await cuda.alloc(limit);
    if (past.status !== CUDA_ERROR_OUT_OF_MEMORY) {
      const how = past.status === CUDA_SUCCESS ? 'was granted' : `gave error ${past.status}, not out of memory`;
      return fail(`an allocation past a limit of ${formatSize(limit)} ${how} (through ${cuda.route})`, BYPASS_FIX);
    }
  }
  const { total } = await direct.memoryInfo();
  if (total > limit) return fail(`CUDA shows ${formatSize(total)} under a limit of ${formatSize(limit)}`, BYPASS_FIX);
  if (launch.report().refusals < routes.length) {
    return refusedByDriver(limit);
  }
  return ok(
    `under a limit of ${formatSize(total)}, ${formatSize(SMALL_BYTES)} was granted and an allocation past it refused`,
  );
}

/** Whether the shim finds the agent in NVML's lists. It may take a few samples, and an allocation to follow. */
async function isRecognised(agent: Agent, sandbox: Sandbox, launch: Launch, uuid: string): Promise<boolean> {
  for (const until = performance.now() + RECOGNITION_MS; performance.now() < until; await sleep(100)) {
    const { processes } = readGroup({ ...sandbox.target, ledger: launch.group.ledger });
    const card = processes.find(({ pid }) => pid === agent.pid)?.cards.find((each) => each.uuid === uuid);
    if (card && !card.overheadEstimated) return true;
    await agent.cuda.alloc(SMALL_BYTES / 2);
  }
  return false;
}

async function tryNvml(agent: Agent, sandbox: Sandbox, launch: Launch, device: CudaDevice): Promise<Finding> {
  const estimated = 'so each context is charged an estimate, and memory that no hook sees is not counted';
  let total: number;
  try {
    total = (await agent.nvml.memory(pickCard(listCards(sandbox.target), device.uuid).index, 1)).total;
  } catch (error) {
    return warn(`NVML has no figures for this card (${(error as Error).message}), ${estimated}`, NVML_FIX);
  }
  const cudaTotal = (await agent.cuda.memoryInfo()).total;
  if (total !== cudaTotal)
    return fail(`NVML shows ${formatSize(total)} where CUDA shows ${formatSize(cudaTotal)}`, BYPASS_FIX);
  if (await isRecognised(agent, sandbox, launch, device.uuid))
    return ok('NVML shows the limit and our processes, so contexts are charged what they really take');
  return warn(
    `NVML does not show our processes, ${estimated}`,
    "Share the host's PID namespace (docker run --pid=host, or hostPID in a pod), or use a newer driver.",
  );
}

export function checkCuda(sandbox: Sandbox, device: CudaDevice): Promise<{ cuda: Finding; nvml: Finding }> {
  const limit = trialLimit(device);
  const launch = launchApart(sandbox, limit);
  return withAgent({ env: launch.env }, async (agent) => {
    const cuda = await tryCuda(agent, launch, limit);
    if (cuda.status === 'fail') return { cuda, nvml: skip('it needs the cuda check to pass') };
    return { cuda, nvml: await attempt(() => tryNvml(agent, sandbox, launch, device), NVML_FIX) };
  });
}

function checkLayer(seen: RtxDevice, limit: number, env: NodeJS.ProcessEnv): Finding {
  if (env.VGPU_DISABLE_VULKAN !== undefined)
    return fail('VGPU_DISABLE_VULKAN turns the Vulkan hooks off', 'Unset it: an empty value counts too.');
  if (seen.heapBytes <= limit) return ok("Vulkan's calls reach the shim");
  return fail(`Vulkan shows ${formatSize(seen.heapBytes)} under a limit of ${formatSize(limit)}`, BYPASS_FIX);
}

export async function checkVulkan(sandbox: Sandbox, device: CudaDevice): Promise<{ layer: Finding; vulkan: Finding }> {
  const limit = trialLimit(device);
  const launch = launchApart(sandbox, limit);
  const { devices, result, stderr } = await runRtx('probe', {
    env: launch.env,
    device: device.uuid,
    limitBytes: limit,
  });
  const [seen] = devices;
  if (result.verdict === 'unavailable') {
    if ((await listVulkanDevices(cleanEnvironment(sandbox.env, 'shims'))).some(({ uuid }) => uuid === device.uuid)) {
      const detail = `Vulkan has this card without the shim, but with it: ${result.reason}${lastLine(stderr)}`;
      return { layer: skip('Vulkan did not start'), vulkan: fail(detail, BYPASS_FIX) };
    }
    const fix =
      'Only rendering needs it. In a container, add graphics to NVIDIA_DRIVER_CAPABILITIES and install libvulkan1.';
    return { layer: skip('it needs Vulkan'), vulkan: skip(result.reason, fix) };
  }
  const layer = seen ? checkLayer(seen, limit, launch.env) : skip('Vulkan did not start');
  if (result.verdict === 'fail') return { layer, vulkan: fail(`${result.reason}${lastLine(stderr)}`, BYPASS_FIX) };
  if (launch.report().refusals === 0) {
    return { layer, vulkan: refusedByDriver(limit) };
  }
  return {
    layer,
    vulkan: ok(
      `under a limit of ${formatSize(seen?.heapBytes ?? limit)}, ${seen?.name} granted a small allocation and refused one past it`,
    ),
  };
}
