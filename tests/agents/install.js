// The install that main.rs has started, as the person and as MCP clients reach it.

import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { mkdtempSync, readFileSync, realpathSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after } from "node:test";
import { setTimeout } from "node:timers/promises";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

export const { BB_BOX_PROGRAM: program, BB_BOX_HOME: home } = process.env;

const clients = [];
after(() => Promise.all(clients.map((client) => client.close())));

export const folder = () => realpathSync(mkdtempSync(join(tmpdir(), "work-")));
export const connection = () =>
  JSON.parse(readFileSync(join(home, "controller/client.json"))).value;

export function attempt(words, thread) {
  const env = { ...process.env, ...(thread && { BB_THREAD_ID: thread }) };
  return spawnSync(program, words, { env, encoding: "utf8" });
}

export function cli(...words) {
  const { status, stdout, stderr } = attempt(words);
  assert.equal(status, 0, `${words.join(" ")}: ${stderr}`);
  return stdout.trimEnd();
}

export const json = (...words) => JSON.parse(cli("--json", ...words));

export async function api(path, body, credential = connection().credential, headers = {}) {
  const response = await fetch(connection().url + path, {
    method: "POST",
    headers: { authorization: `Bearer ${credential}`, ...headers },
    body: JSON.stringify(body),
  });
  return { status: response.status, body: await response.json() };
}

export async function until(what, condition) {
  for (const deadline = Date.now() + 60_000; Date.now() < deadline; await setTimeout(50)) {
    const found = await condition();
    if (found) return found;
  }
  assert.fail(`timed out waiting until ${what}`);
}

/** `form` answers elicitations. `modern` asks for the protocol of 2026-07-28. */
export async function connect({ thread, credential, cwd = folder(), form, modern }) {
  const client = new Client(
    { name: "test", version: "1" },
    {
      capabilities: form ? { elicitation: { form: {} } } : {},
      versionNegotiation: { mode: modern ? { pin: "2026-07-28" } : "legacy" },
    },
  );
  if (form) client.setRequestHandler("elicitation/create", ({ params }) => form(params));
  const args = ["mcp", ...(thread ? ["--thread", thread] : [])];
  await client.connect(
    credential
      ? new StreamableHTTPClientTransport(new URL(`${connection().url}/mcp`), {
          requestInit: { headers: { authorization: `Bearer ${credential}` } },
        })
      : new StdioClientTransport({ command: program, args, cwd, env: process.env }),
  );
  clients.push(client);

  const call = async (name, given = {}, options = undefined) => {
    const { content, structuredContent, isError } = await client.callTool(
      { name, arguments: given },
      options,
    );
    assert.equal(content[0].text.split("\n").at(-1), `Next: ${structuredContent.next}`);
    return { ...structuredContent, text: content[0].text, isError };
  };
  return {
    client,
    call,
    async ok(name, given) {
      const answer = await call(name, given);
      assert.equal(answer.isError, false, answer.text);
      return answer;
    },
    async refused(name, given, words) {
      const answer = await call(name, given);
      assert.equal(answer.isError, true, answer.text);
      assert.match(answer.text, words);
      return answer;
    },
  };
}
