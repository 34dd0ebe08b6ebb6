import assert from "node:assert/strict";
import { test } from "node:test";
import { cli, connect, connection, json } from "../agents/install.js";
import { median, operationId, send, timed } from "./timing.js";

const ROUNDS = 7;
const thread = "ways";
const { url, credential } = connection();
const api = async (path, body) =>
  JSON.parse((await send(url + path, { authorization: `Bearer ${credential}` }, body)).text);
const link = json("web");
const cookie = (await send(link.url)).headers["set-cookie"][0].split(";")[0];
const agent = await connect({ thread });

const inThread = (name) => ({ name, thread });
const own = (...words) => cli(...words, "--thread", thread);
const change = (name, change) => ({ operation: "change", box: inThread(name), change });
async function operate(request) {
  const standing = await api("/v1/operations/begin", { id: operationId(), request });
  assert.match(JSON.stringify(standing), /done/);
}

const view = (query) => send(`${link.page}?${new URLSearchParams(query)}`, { cookie });
const proof = (await view({})).text.match(/proof[^>]*?="([^"]+)"/)[1];
const post = async (fields) =>
  JSON.parse(
    (await send(link.page, { cookie }, new URLSearchParams({ ...fields, proof }).toString())).text,
  );

/** Opens the dialog and submits it. `ends` is the box to wait for, where the page does not. */
async function submit(fields, ends) {
  const shown = (await post(fields)).dialog.match(/name="shown" value="([^"]+)"/)[1];
  const outcome = await post({ ...fields, shown, run: "on" });
  assert.ok(outcome.done ?? outcome.go, JSON.stringify(outcome));
  const isBusy = () =>
    api("/v1/operations/check", { request: change(ends, { kind: "take" }) }).then(
      () => false,
      () => true,
    );
  while (ends && (await isBusy())) await new Promise((resolve) => setTimeout(resolve, 3));
}

/** Each job through the CLI, the API, MCP and the page. `ids` are those of the box, fork and snapshot. */
const jobs = (ids) => ({
  take: [
    () => own("snapshot", "take", "one", "--name", "timed"),
    () => operate(change("one", { kind: "take", name: "timed" })),
    () => agent.ok("box_snapshot", { box: "one", name: "timed" }),
    () => submit({ dialog: "take", box: ids.box, name: "timed" }),
  ],
  "list snapshots": [
    () => own("snapshot", "list", "one"),
    () => api("/v1/snapshots/list", { box: "one", thread }),
    () => agent.ok("box_snapshots", { box: "one" }),
    () => view({ box: ids.box }),
  ],
  diff: [
    () => own("snapshot", "diff", "one", "timed"),
    () => api("/v1/snapshots/diff", { box: inThread("one"), snapshot: "timed" }),
    () => agent.ok("box_diff", { box: "one", snapshot: "timed" }),
    () => view({ view: "changes", snapshot: ids.snapshot }),
  ],
  "files in /usr/bin": [
    () => own("snapshot", "files", "one", "timed", "/usr/bin"),
    () => api("/v1/snapshots/files", { box: inThread("one"), snapshot: "timed", path: "/usr/bin" }),
    () => agent.ok("box_files", { box: "one", snapshot: "timed", path: "/usr/bin" }),
    () => view({ view: "files", snapshot: ids.snapshot, path: "/usr/bin" }),
  ],
  restore: [
    () => own("snapshot", "restore", "one", "timed", "--replace"),
    () => operate(change("one", { kind: "restore", snapshot: "timed" })),
    () => agent.ok("box_restore", { box: "one", snapshot: "timed", replace: true }),
    () => submit({ dialog: "restore", snapshot: ids.snapshot, undo: "on" }, "one"),
  ],
  fork: [
    () => own("snapshot", "fork", "one", "timed", "--name", "two"),
    () => operate(change("one", { kind: "fork", snapshot: "timed", name: "two" })),
    () => agent.ok("box_fork", { box: "one", snapshot: "timed", name: "two" }),
    () => submit({ dialog: "fork", snapshot: ids.snapshot, name: "two" }, "two"),
  ],
  release: [
    () => own("release", "two"),
    () => operate(change("two", { kind: "release" })),
    () => agent.ok("box_release", { box: "two" }),
    () => submit({ dialog: "release", box: ids.fork }),
  ],
  "delete a snapshot": [
    () => own("snapshot", "delete", "one", "timed"),
    () => operate(change("one", { kind: "delete", snapshot: "timed" })),
    () => agent.ok("box_snapshot_delete", { box: "one", snapshot: "timed" }),
    () => submit({ dialog: "delete", snapshot: ids.snapshot }),
  ],
});

/** Lets the boxes end their boots, and finds the IDs that the page goes by. */
async function settle() {
  const boxes = await api("/v1/boxes/list", { thread });
  for (const { name } of boxes) own("run", name, "systemctl is-system-running --wait; date >>work");
  const idOf = (list, wanted) => list.find(({ name }) => name === wanted)?.id;
  const snapshots = await api("/v1/snapshots/list", { box: "one", thread });
  return { box: idOf(boxes, "one"), fork: idOf(boxes, "two"), snapshot: idOf(snapshots, "timed") };
}

test("each job through each interface", async () => {
  await agent.ok("box_acquire", { name: "one" });
  const titles = Object.keys(jobs({}));
  const times = Object.fromEntries(titles.map((title) => [title, [[], [], [], []]]));
  for (let turn = 0; turn < 4 * ROUNDS; turn++) {
    for (const title of titles) {
      times[title][turn % 4].push(await timed(jobs(await settle())[title][turn % 4]));
    }
  }
  console.log("| Job, ms | CLI | API | MCP | Page |\n|---|--:|--:|--:|--:|");
  for (const title of titles) {
    console.log(
      `| ${title} | ${times[title].map((each) => median(each).toFixed(0)).join(" | ")} |`,
    );
  }
});
