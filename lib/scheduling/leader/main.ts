// The process that a waiting launcher starts: see cuda-shim/launcher/queue/leader.c.
import { BEAT_MS, Inboxes } from './inboxes';
import { Leader } from './leader';

const INBOX_FD = 3;

async function lead(inboxPath: string, healthFolder: string): Promise<void> {
  process.title = 'vgpu-queue';
  const inboxes = new Inboxes(INBOX_FD, inboxPath);
  inboxes.beat();
  // It goes on while NVML hangs, since another leader would only hang too.
  setInterval(() => (inboxes.beat() ? undefined : process.exit()), BEAT_MS);
  await new Leader(inboxes, healthFolder).run().finally(() => inboxes.close());
  process.exit();
}

const [inboxPath, healthFolder] = process.argv.slice(2);
if (inboxPath && healthFolder) void lead(inboxPath, healthFolder);
else
  process.stderr.write("vgpu-ctl: the queue's leader loads. 'vgpu-ctl run --reserve' starts it when it is needed.\n");
