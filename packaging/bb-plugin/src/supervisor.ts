// Keeps BB Box up, and reports whenever something happens to a box. BB starts it again if it throws.

import type { Program } from "./program.ts";
import type { Reporter } from "./reporter.ts";

export async function supervise(
  program: Program,
  reporter: Reporter,
  reportSeconds: number,
  signal: AbortSignal,
): Promise<void> {
  reporter.workUntil(signal);
  const timer = setInterval(() => reporter.soon(), Math.max(1, reportSeconds) * 1000);
  let after: number | null = null;
  try {
    while (!signal.aborted) {
      const status = await program
        .call<{ hosts: unknown[] }>("/v1/status", {}, { signal })
        .catch(() => undefined);
      if (!status?.hosts.length) await program.succeed(["up"], { signal });
      const call: object = { after, limit: 1000, wait: after !== null };
      const events = await program
        .call<{ number: number }[]>("/v1/events", call, { signal })
        .catch(() => undefined);
      // After a restart the numbers may begin again.
      after = events ? (events.at(-1)?.number ?? after ?? 0) : null;
      reporter.soon();
    }
  } catch (error) {
    if (!signal.aborted) throw error;
  } finally {
    clearInterval(timer);
  }
}
