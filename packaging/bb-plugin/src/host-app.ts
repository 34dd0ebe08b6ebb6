// Which build of its host app BB gives to machines, so that standard images can hold the same.

import type { Bb } from "./bb.ts";

/** BB may have to pack the app to answer, so it is asked seldom, and no report waits for it. */
const FRESH_MS = 10 * 60_000;

export interface App {
  url: string;
  sha256: string;
}

export class HostApp {
  private readonly bb: Bb;
  private known: App | undefined;
  private askedAt = 0;

  constructor(bb: Bb) {
    this.bb = bb;
  }

  /** As it was last read. Machines that reach BB through an access provider get none. */
  current(warn: (error: unknown) => void): App | undefined {
    if (Date.now() - this.askedAt > FRESH_MS) {
      this.askedAt = Date.now();
      this.read().catch(warn);
    }
    return this.known;
  }

  private async read(): Promise<void> {
    const { defaultProviderId, effectiveUrl: url } = (await this.bb.sdk.system.config())
      .serverAccess;
    if (defaultProviderId !== "direct" || !url) return;
    const response = await fetch(new URL("/install/bb-app.tgz", this.bb.server.loopbackBaseUrl));
    await response.body?.cancel();
    const sha256 = response.headers.get("x-bb-artifact-sha256");
    // BB names the app's folder in a machine after the URL's host, in this form.
    if (sha256) this.known = { url: new URL(url).href, sha256 };
  }
}
