// As much of BB's plugin API as the plugin uses.

export interface Thread {
  id: string;
  projectId: string;
  status: string;
  environmentId: string | null;
  archivedAt: number | null;
  deletedAt: number | null;
}

export interface Host {
  id: string;
  machineProviderId: string | null;
  status: "connected" | "disconnected";
  lifecycle: { phase: string };
}

export interface FilePlace {
  hostId: string;
  path: string;
  /** BB keeps the path beneath this folder. */
  rootPath?: string;
}

export interface Progress {
  step(text: string): void;
  log(text: string): void;
}

export interface Executor {
  exec(request: {
    command: string[];
    stdin?: string;
    timeoutMs: number;
    signal: AbortSignal;
    onOutput?(text: string): void;
  }): Promise<{ exitCode: number }>;
}

export type Failed = { status: "failed"; message: string };

/** A Standard Schema, which BB also publishes as JSON Schema. */
export interface InputsSchema<T> {
  "~standard": {
    version: 1;
    vendor: string;
    validate(given: unknown): { value: T } | { issues: { message: string }[] };
  };
  toJSONSchema(): object;
}

export interface MachineProvider<Inputs> {
  id: string;
  displayName: string;
  description: string;
  icon: string;
  ephemeral: boolean;
  /** With it BB refuses a request that has no inputs, and without it one that has any. */
  inputs?: InputsSchema<Inputs>;
  create(request: {
    key: string;
    inputs: Inputs | null;
    checkpoint(resource: unknown): Promise<void>;
    report: Progress;
    signal: AbortSignal;
  }): Promise<{ status: "created"; name: string; resource: unknown } | Failed>;
  remove(request: { hostId: string; resource: unknown }): Promise<{ status: "removed" } | Failed>;
  reconcileCleanup(request: { key: string }): Promise<{ status: "removed" } | Failed>;
}

export interface CommandContext {
  cwd?: string;
  threadId?: string;
  projectId?: string;
  signal: AbortSignal;
}

export interface ToolContext {
  threadId: string;
  projectId: string;
  signal: AbortSignal;
}

export interface CommandResult {
  exitCode: number;
  stdout: string;
  stderr: string;
}

export interface ToolResult {
  content: { type: "text"; text: string }[];
  isError: boolean;
}

export interface Bb {
  log: { warn(text: string): void };
  server: { loopbackBaseUrl: string };
  status: { needsConfiguration(message: string): void };
  settings: {
    define<T extends Record<string, { type: string; label: string; default: unknown }>>(
      descriptors: T,
    ): { get(): Promise<{ [Key in keyof T]: T[Key]["default"] }> };
  };
  events: { on(name: string, handler: () => void): void };
  background: {
    service(name: string, service: { start(signal: AbortSignal): Promise<void> }): void;
  };
  http: {
    route(
      method: string,
      path: string,
      handler: (context: { req: { raw: Request } }) => Promise<Response>,
    ): void;
  };
  cli: {
    register(command: {
      name: string;
      summary: string;
      commands: unknown[];
      rendersHelp: boolean;
      run(argv: string[], context: CommandContext): Promise<CommandResult>;
    }): void;
  };
  agents: {
    registerTool(tool: {
      name: string;
      description: string;
      parameters: object;
      execute(parameters: unknown, context: ToolContext): Promise<ToolResult>;
    }): void;
  };
  ui: {
    requestInput(
      form: {
        threadId: string;
        rendererId: string;
        title: string;
        payload: object;
        timeoutMs: number;
      },
      options: { signal: AbortSignal },
    ): Promise<
      { outcome: "submitted"; value: { yes?: unknown } | null } | { outcome: "cancelled" }
    >;
  };
  experimental_machines: {
    register<Inputs>(provider: MachineProvider<Inputs>): void;
    getResource(hostId: string): Promise<unknown>;
    bootstrap(request: {
      key: string;
      executor: Executor;
      report: Progress;
      signal: AbortSignal;
    }): Promise<{ hostId: string }>;
  };
  experimental_environments: { register(environment: Record<string, string>): void };
  sdk: {
    system: {
      config(): Promise<{
        serverAccess: { defaultProviderId: string; effectiveUrl: string | null };
      }>;
    };
    threads: {
      get(request: { threadId: string }): Promise<Thread>;
      list(request: {
        hostId: string;
        archived: boolean;
        includeHidden: boolean;
        limit: number;
        offset: number;
      }): Promise<Thread[]>;
      spawn(request: {
        projectId: string;
        environment: object;
        prompt: string;
        title?: string;
      }): Promise<Thread>;
    };
    environments: {
      get(request: { environmentId: string }): Promise<{ hostId: string; path: string | null }>;
    };
    hosts: {
      list(request: { includeCreating: boolean }): Promise<Host[]>;
      delete(request: { hostId: string }): Promise<unknown>;
      experimental_create(request: {
        machineProviderId: string;
        key: string;
        inputs: null;
        wait: boolean;
      }): Promise<unknown>;
    };
    terminals: {
      list(request: { scope: object }): Promise<{ sessions: { id: string; status: string }[] }>;
    };
    files: {
      read(place: FilePlace): Promise<{ content: string; contentEncoding: "utf8" | "base64" }>;
      write(
        file: FilePlace & {
          content: string;
          contentEncoding: "base64";
          createParents: boolean;
          mode: number;
        },
      ): Promise<{ outcome: string }>;
    };
  };
}
