// Plays BB for the plugin, as BB's plugin guide describes it. Its machines are real boxes.

import assert from "node:assert/strict";
import { EventEmitter, once } from "node:events";
import { existsSync, mkdirSync, readFileSync, realpathSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { dirname, join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { folder } from "./install.js";

const RETRY_MS = 200;
/** The box's own loopback, where nothing listens. */
export const NOWHERE = "http://127.0.0.1:9";
const APP_SHA256 = "a".repeat(64);
const AUTH = ".bb-machines/stand-in/auth.json";
/** Stands for BB's installer, which gets the credential on stdin. It notes what access it finds. */
const INSTALLER = `mkdir -p ${dirname(AUTH)}; cat > ${AUTH}; grep BB_BOX_ID .config/bb-box/env`;

export class StandInBb {
  threads = new Map();
  hosts = new Map();
  terminals = [];
  /** The names of the SDK calls that fail. */
  failing = new Set();
  /** The root of the files of "laptop", the machine that threads run on by default. */
  laptop = folder();
  tools = new Map();
  providers = new Map();
  routes = new Map();
  environments = [];
  warnings = [];
  bootstraps = [];
  removals = [];
  answerForm = () => assert.fail("no form was expected");
  #events = new EventEmitter();
  #stop = new AbortController();
  #service;
  #server = createServer(({ url }, response) => {
    if (url === "/install/bb-app.tgz") response.setHeader("x-bb-artifact-sha256", APP_SHA256);
    response.end();
  });

  addThread(id, hostId = "laptop", status = "idle") {
    const dates = { archivedAt: null, deletedAt: null };
    this.threads.set(id, { id, projectId: "project", status, environmentId: hostId, ...dates });
    this.#events.emit("thread.created");
  }

  archive(id) {
    this.threads.get(id).archivedAt = Date.now();
    this.#events.emit("thread.archived");
  }

  async load(entry, settings) {
    let service;
    await once(this.#server.listen(0, "127.0.0.1").unref(), "listening");
    await entry(this.#api(settings, (_, registered) => (service = registered)));
    this.#service = service?.start(this.#stop.signal);
  }

  async unload() {
    this.#stop.abort();
    await this.#service;
  }

  async cli(argv, threadId) {
    const result = await this.command.run(argv, {
      threadId,
      cwd: "/project",
      signal: this.#stop.signal,
    });
    assert.ok(
      Buffer.byteLength(result.stdout + result.stderr) <= 1_048_576,
      "plugin_cli_output_too_large",
    );
    return result;
  }

  async tool(name, given, threadId) {
    const context = { threadId, projectId: "project", signal: this.#stop.signal };
    const { content, isError } = await this.tools.get(name).execute(given, context);
    return { text: content[0].text, isError };
  }

  /** Only exact paths are routed. */
  http(path, query = "", init = {}) {
    const raw = new Request(`http://bb.example/api/v1/plugins/bb-box/http${path}${query}`, init);
    return this.routes.get(`${raw.method} ${path}`)({ req: { raw } });
  }

  /** As BB does, it gives a provider only what its schema has passed. */
  #inputsFor(provider, given) {
    if (!provider.inputs) return null;
    assert.equal(provider.inputs.toJSONSchema().type, "object");
    const { value, issues } = provider.inputs["~standard"].validate(given);
    if (issues) throw new Error(issues[0].message);
    return value;
  }

  async create(machineProviderId, key, given = {}) {
    const provider = this.providers.get(machineProviderId);
    const inputs = this.#inputsFor(provider, given);
    const known = [...this.hosts.values()].find((host) => host.key === key);
    if (known) return known;
    const id = `host_${this.hosts.size}`;
    const host = {
      id,
      key,
      machineProviderId,
      status: "disconnected",
      lifecycle: { phase: "creating" },
      resource: null,
    };
    this.hosts.set(id, host);
    const result = await provider.create({
      key,
      inputs,
      checkpoint: async (resource) => Object.assign(host, { resource }),
      report: { step() {}, log() {} },
      signal: this.#stop.signal,
    });
    if (result.status === "created") {
      return Object.assign(host, {
        resource: result.resource,
        name: result.name,
        lifecycle: { phase: "active" },
      });
    }
    assert.equal((await provider.reconcileCleanup({ key })).status, "removed");
    return Object.assign(host, { lifecycle: { phase: "destroyed" } });
  }

  /** BB asks again until the provider says that it is removed. */
  async remove(hostId) {
    const host = this.hosts.get(hostId);
    if (host.lifecycle.phase !== "active") return;
    host.lifecycle.phase = "removing";
    for (;;) {
      const result = await this.providers
        .get(host.machineProviderId)
        .remove({ hostId, resource: host.resource });
      this.removals.push({ hostId, ...result });
      if (result.status === "removed") break;
      await setTimeout(RETRY_MS, null, { signal: this.#stop.signal });
    }
    host.lifecycle.phase = "destroyed";
    this.#events.emit("experimental_host.deleted");
  }

  async #bootstrap({ key, executor, signal }) {
    const host = [...this.hosts.values()].find((host) => host.key === key);
    assert.ok(host.resource, "a checkpoint comes before the bootstrap");
    let output = "";
    const { exitCode } = await executor.exec({
      command: ["sh", "-c", this.failing.has("installer") ? "exit 127" : INSTALLER],
      stdin: JSON.stringify({ hostId: host.id }),
      timeoutMs: 60_000,
      signal,
      onOutput: (text) => (output += text),
    });
    this.bootstraps.push({ key, output });
    if (exitCode !== 0) throw new Error("the installer failed");
    host.status = "connected";
    return { hostId: host.id };
  }

  /** Where a path on the laptop really is. Links count for where they lead. */
  #file({ hostId, path, rootPath = "/" }) {
    assert.equal(hostId, "laptop");
    const file = join(this.laptop, path);
    let existing = file;
    while (!existsSync(existing)) existing = dirname(existing);
    if (!`${realpathSync(existing)}/`.startsWith(join(this.laptop, rootPath, "/")))
      throw new Error("path escapes the root");
    return file;
  }

  #sdk() {
    const areas = {
      system: {
        config: () => ({ serverAccess: { defaultProviderId: "direct", effectiveUrl: NOWHERE } }),
      },
      threads: {
        get: ({ threadId }) => {
          if (this.threads.has(threadId)) return this.threads.get(threadId);
          throw Object.assign(new Error("no such thread"), { code: "thread_not_found" });
        },
        list: ({ hostId, archived, limit, offset }) =>
          [...this.threads.values()]
            .filter(
              (thread) =>
                thread.environmentId === hostId && Boolean(thread.archivedAt) === archived,
            )
            .slice(offset, offset + limit),
        spawn: ({ environment }) => {
          const id = `thr_${this.threads.size}`;
          this.addThread(id, environment.hostId, "active");
          return { id };
        },
      },
      environments: { get: ({ environmentId }) => ({ hostId: environmentId, path: "/project" }) },
      hosts: {
        list: () => [...this.hosts.values()],
        delete: ({ hostId }) => void this.remove(hostId),
        experimental_create: ({ machineProviderId, key }) =>
          void this.create(machineProviderId, key),
      },
      terminals: {
        list: ({ scope }) => ({
          sessions: this.terminals.filter(({ hostId }) => hostId === scope.hostId),
        }),
      },
      files: {
        read: (place) => ({
          content: readFileSync(this.#file(place), "base64"),
          contentEncoding: "base64",
        }),
        write: ({ content, contentEncoding, ...place }) => {
          mkdirSync(dirname(this.#file(place)), { recursive: true });
          writeFileSync(this.#file(place), content, contentEncoding);
          return { outcome: "written" };
        },
      },
    };
    for (const [area, calls] of Object.entries(areas)) {
      for (const [name, call] of Object.entries(calls)) {
        calls[name] = async (request) => {
          if (this.failing.has(`${area}.${name}`)) throw new Error(`BB failed at ${area}.${name}`);
          return structuredClone(call(request));
        };
      }
    }
    return areas;
  }

  #api(settings, service) {
    const define = (descriptors) => {
      const defaults = Object.entries(descriptors).map(([key, setting]) => [key, setting.default]);
      return { get: async () => ({ ...Object.fromEntries(defaults), ...settings }) };
    };
    return {
      sdk: this.#sdk(),
      server: { loopbackBaseUrl: `http://127.0.0.1:${this.#server.address().port}` },
      log: { warn: (text) => this.warnings.push(text) },
      status: {
        needsConfiguration: (message) => Object.assign(this, { needsConfiguration: message }),
      },
      settings: { define },
      events: this.#events,
      background: { service },
      http: { route: (method, path, handler) => this.routes.set(`${method} ${path}`, handler) },
      cli: { register: (command) => Object.assign(this, { command }) },
      agents: { registerTool: (tool) => this.tools.set(tool.name, tool) },
      ui: { requestInput: async (form) => this.answerForm(form) },
      experimental_environments: { register: (environment) => this.environments.push(environment) },
      experimental_machines: {
        register: (provider) => this.providers.set(provider.id, provider),
        getResource: async (hostId) => this.hosts.get(hostId).resource,
        bootstrap: (request) => this.#bootstrap(request),
      },
    };
  }
}
