import assert from "node:assert/strict";
import { test } from "node:test";
import { cli, connect, connection } from "../agents/install.js";
import { median, operationId, send, timed } from "./timing.js";

const ROUNDS = 101;

test("a tool call, through the official client, beside the API call behind it", async () => {
  const credential = cli("credential", "issue", "timed");
  const { url } = connection();
  const api = (path, body) => send(url + path, { authorization: `Bearer ${credential}` }, body);
  const clients = [await connect({ thread: "timed" }), await connect({ credential })];
  const box = { name: "timed" };
  const resize = { operation: "change", box, change: { kind: "resize", cores: 1 } };
  const jobs = [
    ["box_list", {}, () => api("/v1/boxes/list", {})],
    ["box_status", { box: "timed" }, () => api("/v1/boxes/show", { box })],
    [
      "box_resize",
      { box: "timed", cores: 1 },
      () => api("/v1/operations/begin", { id: operationId(), request: resize }),
    ],
  ];
  console.log("| Tool | API, ms | stdio, ms more | HTTP, ms more |\n|---|--:|--:|--:|");
  for (const [name, given, direct] of jobs) {
    const tool =
      ({ client }) =>
      async () =>
        assert.ok(!(await client.callTool({ name, arguments: given })).isError);
    const ways = [direct, ...clients.map(tool)].map((work) => ({ work, times: [] }));
    for (let round = 0; round < ROUNDS; round++) {
      for (const { work, times } of ways) times.push(await timed(work));
    }
    const [base, ...others] = ways.map(({ times }) => median(times));
    console.log(
      `| \`${name}\` | ${[base, ...others.map((time) => time - base)].map((time) => time.toFixed(1)).join(" | ")} |`,
    );
  }
});
