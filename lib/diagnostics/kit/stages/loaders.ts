// A machine that is meant for compute often has NVIDIA's graphics libraries, but no loader or no manifest for them.
import { mkdtempSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { withAgent } from '../../../harness/agent';
import { listVulkanDevices } from '../../../harness/vulkan';

/** Each is in a folder of its own name, in the kit's runtime. */
const LOADERS = ['libvulkan.so.1', 'libEGL.so.1'];
const EGL_DRIVER = 'libEGL_nvidia.so.0';
const VULKAN_DRIVERS = ['libGLX_nvidia.so.0', EGL_DRIVER];

function loads(library: string, env: NodeJS.ProcessEnv): Promise<boolean> {
  return withAgent({ env }, (agent) => agent.dlopen(library)).then(Boolean, () => false);
}

function manifestFor(library: string): string {
  const path = join(mkdtempSync(join(tmpdir(), 'manifest-')), 'nvidia.json');
  const ICD = { library_path: library, api_version: '1.3.0' };
  writeFileSync(path, JSON.stringify({ file_format_version: '1.0.0', ICD }));
  return path;
}

export async function hasNvidiaVulkan(env: NodeJS.ProcessEnv): Promise<boolean> {
  return (await listVulkanDevices(env)).some(({ nvidia }) => nvidia);
}

/** This process's environment, with the kit's loaders and manifests wherever the machine lacks its own. */
export async function graphicsEnvironment(simulate: boolean): Promise<NodeJS.ProcessEnv> {
  const env = { ...process.env };
  for (const loader of LOADERS) {
    if (await loads(loader, env)) continue;
    console.error(`This machine has no ${loader}, so the kit's is used.`);
    const folder = join(dirname(process.execPath), '..', 'loaders', loader);
    env.LD_LIBRARY_PATH = [folder, env.LD_LIBRARY_PATH].filter(Boolean).join(':');
  }
  if (simulate) return env;

  if (await loads(EGL_DRIVER, env)) env.__EGL_VENDOR_LIBRARY_FILENAMES ??= manifestFor(EGL_DRIVER);
  if (await hasNvidiaVulkan(env)) return env;
  for (const driver of VULKAN_DRIVERS) {
    const manifest = manifestFor(driver);
    const named = { ...env, VK_DRIVER_FILES: manifest, VK_ICD_FILENAMES: manifest };
    if (await hasNvidiaVulkan(named)) return named;
  }
  return env;
}
