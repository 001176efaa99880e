import { DriverHang, HANG_FIX, tryListCardsAsync } from '../../core/cards';
import { formatSize } from '../../core/text';
import {
  type CudaDevice,
  type DeviceOptions,
  driverFix,
  firstDevice,
  formatCudaVersion,
  type Sandbox,
  withCard,
} from '../../harness';
import { SOFTWARE_VULKAN_FIX } from '../../harness/vulkan';
import { MACHINE_FOLDER_FIX } from '../../quota/groups/machine-folder';
import { attempt, type Check, type CheckName, type Finding, fail, ok, skip } from './check';
import { checkManifests } from './manifests';
import { checkLedger, checkMachine, checkPreloads, checkSettings, checkShim } from './setup';
import { BYPASS_FIX, checkCuda, checkVulkan } from './trials';

export type DoctorOptions = DeviceOptions;

export interface Diagnosis {
  /** No check failed. */
  holds: boolean;
  checks: Check[];
}

const SETTINGS_FIX = 'Correct that value; docs/settings.md lists the forms.';
const LEDGER_FIX = 'Make that folder or file writable by this user, or set VGPU_HOME to a folder that is.';

function describeDevice({ name, uuid, totalBytes, cuda }: CudaDevice): string {
  return `${name} with ${formatSize(totalBytes)}, CUDA ${formatCudaVersion(cuda)} (${uuid})`;
}

async function examine(sandbox: Sandbox, mayHaveVulkan: boolean): Promise<Diagnosis> {
  const checks: Check[] = [];
  const record = (name: CheckName, finding: Finding): unknown => checks.push({ name, ...finding });
  const { target } = sandbox;
  let device: CudaDevice | undefined;
  const driver = async (): Promise<Finding> => {
    // The shim asks NVML too, so every trial would hang.
    if ((await tryListCardsAsync(target)).error instanceof DriverHang) return fail(DriverHang.problem, HANG_FIX);
    device = await firstDevice(sandbox);
    return ok(describeDevice(device));
  };
  record('driver', await attempt(driver, driverFix(target.env)));
  record('shim', await attempt(() => checkShim(target), 'Do as that message says.'));
  record('settings', await attempt(() => checkSettings(target, device?.uuid), SETTINGS_FIX));
  record('ledger', await attempt(() => checkLedger(target), LEDGER_FIX));
  record('machine', await attempt(() => checkMachine(target), MACHINE_FOLDER_FIX));
  record('preloads', await attempt(() => checkPreloads(target), 'Correct LD_PRELOAD or /etc/ld.so.preload.'));
  record('manifests', checkManifests(target.env));

  /** Records a trial's two findings. If it breaks down, the one named `main` fails. */
  async function trial<Name extends CheckName>(
    names: Name[],
    main: Name,
    run: (on: CudaDevice) => Promise<Record<Name, Finding>>,
  ): Promise<void> {
    let findings: Record<Name, Finding> | undefined;
    const outcome = await attempt(async () => {
      if (!device) return skip('it needs the driver');
      findings = await run(device);
      return findings[main];
    }, BYPASS_FIX);
    for (const name of names)
      record(name, findings?.[name] ?? (name === main ? outcome : skip(`it needs the ${main} check`)));
  }
  await trial(['cuda', 'nvml'], 'cuda', (on) => checkCuda(sandbox, on));
  await trial(['layer', 'vulkan'], 'vulkan', async (on) =>
    mayHaveVulkan
      ? checkVulkan(sandbox, on)
      : { layer: skip('it needs Vulkan'), vulkan: skip('the simulator has no Vulkan of its own', SOFTWARE_VULKAN_FIX) },
  );
  return { holds: checks.every((check) => check.status !== 'fail'), checks };
}

/** Finds out whether a limit will hold here, by trying one. */
export function doctor(options: DoctorOptions = {}): Promise<Diagnosis> {
  return withCard({ ...options, vulkan: true }, examine);
}
