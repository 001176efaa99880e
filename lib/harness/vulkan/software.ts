import { machine } from 'node:os';
import { join } from 'node:path';
import { simulatorDir } from '../../core/paths';
import { type DriverManifest, readManifests } from './manifests';
import { listVulkanDevices } from './rtx';

/** Mesa's lavapipe, set up to be the Vulkan side of the simulator's first card. */
interface SoftwareVulkan {
  /** Give this to the simulator's first card. */
  uuid: string;
  /** A limit must be under this for Vulkan to show it. */
  heapBytes: number;
  /** Add this, with the simulator's own variables, to a process's environment. */
  env: Record<string, string>;
}

export const SOFTWARE_VULKAN_FIX = "Install Mesa's software Vulkan: apt install mesa-vulkan-drivers libvulkan1";

function manifests(env: NodeJS.ProcessEnv): DriverManifest[] {
  const named = (env.VK_DRIVER_FILES ?? env.VK_ICD_FILENAMES ?? '').split(':').filter((path) => /lvp_icd/.test(path));
  const folders = [...(env.XDG_DATA_DIRS ?? '').split(':').filter(Boolean), '/usr/local/share', '/usr/share', '/etc'];
  const names = [`lvp_icd.${machine()}.json`, 'lvp_icd.json'];
  const installed = folders.flatMap((folder) => names.map((name) => join(folder, 'vulkan', 'icd.d', name)));
  return [...named, ...installed].flatMap(readManifests);
}

/**
 * Finds lavapipe: the one that `VK_DRIVER_FILES` names, or else the system's. Undefined if it or the loader is absent;
 * on Debian and Ubuntu they are the packages mesa-vulkan-drivers and libvulkan1.
 */
export async function softwareVulkan(base: NodeJS.ProcessEnv = process.env): Promise<SoftwareVulkan | undefined> {
  const onCard = join(simulatorDir, 'vulkan-on-card.json');
  for (const { path: manifest, library } of manifests(base)) {
    const alone = { VK_DRIVER_FILES: manifest, VK_ICD_FILENAMES: manifest, CUDA_DISABLE_CONTROL: 'true' };
    const [device] = await listVulkanDevices({ ...base, ...alone });
    if (!device) continue;
    const env = { VK_DRIVER_FILES: onCard, VK_ICD_FILENAMES: onCard, VGPU_SIM_VULKAN: library };
    return { uuid: device.uuid, heapBytes: device.heapBytes, env };
  }
  return undefined;
}
