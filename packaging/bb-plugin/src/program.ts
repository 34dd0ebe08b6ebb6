// Runs the bb-box program, which knows where the controller is and holds its credential.

import { spawn } from "node:child_process";
import type { CommandResult } from "./bb.ts";

/** Of each stream's start and end. Both streams then stay under BB's 1 MiB, even as bad UTF-8. */
const KEPT_BYTES = 80_000;

export interface ToolDefinition {
  name: string;
  description: string;
  parameters: object;
  effect: "reads" | "changes" | "destroys";
}

export interface Description {
  tools: ToolDefinition[];
  commands: unknown[];
}

export interface Options {
  /** The call is then that thread's agent's. */
  thread?: string | undefined;
  /** The BB project that the call is made in. */
  project?: string | undefined;
  stdin?: string | undefined;
  signal?: AbortSignal | undefined;
  cwd?: string;
  keptBytes?: number;
  onOutput?: ((text: string) => void) | undefined;
}

export class Failure extends Error {
  readonly next: string;
  readonly exitCode: number;

  constructor(message: string, next: string, kind = "failed") {
    super(message);
    this.next = next;
    this.exitCode = { usage: 2, later: 75 }[kind] ?? 1;
  }

  static of(error: unknown): Failure {
    if (error instanceof Failure) return error;
    return new Failure(error instanceof Error ? error.message : String(error), "Try again later.");
  }

  override toString(): string {
    return `Error: ${this.message}\nNext: ${this.next}`;
  }
}

/** The start and the end of a stream. */
class Clipped {
  private readonly head: Buffer[] = [];
  private tail = Buffer.alloc(0);
  private length = 0;
  private readonly kept: number;

  constructor(kept: number) {
    this.kept = kept;
  }

  push(chunk: Buffer): void {
    const room = Math.max(0, this.kept - this.length);
    if (room > 0) this.head.push(chunk.subarray(0, room));
    this.tail = Buffer.concat([this.tail, chunk.subarray(room)]).subarray(-this.kept);
    this.length += chunk.length;
  }

  toString(): string {
    const leftOut = this.length - 2 * this.kept;
    const gap = leftOut > 0 ? `\n[${leftOut} bytes left out. bb-box gives them all.]\n` : "";
    return Buffer.concat([...this.head, Buffer.from(gap), this.tail]).toString();
  }
}

export class Program {
  private readonly path: string;
  private readonly environment: NodeJS.ProcessEnv;

  constructor(path: string, environment: NodeJS.ProcessEnv) {
    this.path = path;
    this.environment = environment;
  }

  run(words: string[], options: Options = {}): Promise<CommandResult> {
    const { thread, project, stdin, signal, cwd, keptBytes = KEPT_BYTES, onOutput } = options;
    const env = { ...this.environment, BB_THREAD_ID: thread, BB_PROJECT_ID: project };
    // SIGTERM would be passed on to the box's command, which may ignore it.
    const child = spawn(this.path, words, { env, cwd, signal, killSignal: "SIGKILL" });
    const [stdout, stderr] = [child.stdout, child.stderr].map((stream) => {
      const clipped = new Clipped(keptBytes);
      stream.on("data", (chunk: Buffer) => {
        clipped.push(chunk);
        onOutput?.(chunk.toString());
      });
      return clipped;
    });
    // A command need not read its input.
    child.stdin.on("error", () => {}).end(stdin);
    return new Promise((resolve, reject) => {
      child.on("error", reject);
      child.on("close", (code) =>
        resolve({ exitCode: code ?? 1, stdout: `${stdout}`, stderr: `${stderr}` }),
      );
    });
  }

  async succeed(words: string[], options: Options = {}): Promise<string> {
    const { exitCode, stdout, stderr } = await this.run(words, options);
    if (exitCode === 0) return stdout;
    const [, message, next] = /Error: (.*)\nNext: (.*)/.exec(stderr) ?? [];
    throw new Failure(message ?? stderr, next ?? "Run `bb-box doctor`.");
  }

  async ask<Reply>(words: string[], options: Options = {}): Promise<Reply> {
    const whole = { ...options, keptBytes: Number.MAX_SAFE_INTEGER };
    const { Ok, Err } = JSON.parse(await this.succeed(["plugin", ...words], whole));
    if (Err) throw new Failure(Err.message, Err.next, Err.kind);
    return Ok;
  }

  /** One call of the controller's API. */
  call<Reply>(path: string, body: object, options: Options = {}): Promise<Reply> {
    return this.ask(["call", path], { ...options, stdin: JSON.stringify(body) });
  }
}
