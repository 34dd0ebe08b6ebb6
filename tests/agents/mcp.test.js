import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { existsSync, mkdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { createInterface } from "node:readline";
import { test } from "node:test";
import { api, cli, connect, connection, folder, home, json, program, until } from "./install.js";

const credential = cli("credential", "issue", "work");
const workspace = folder();
const agent = await connect({ thread: "work", cwd: workspace });
const box = "fox";
await agent.ok("box_acquire", { name: box });
const run = async (command, more) => (await agent.ok("box_run", { box, command, ...more })).stdout;

const WAYS = {
  stdio: { thread: "work" },
  "stdio of 2026-07-28": { thread: "work", modern: true },
  HTTP: { credential },
  "HTTP of 2026-07-28": { credential, modern: true },
};

for (const [way, options] of Object.entries(WAYS)) {
  test(`a whole task over ${way}: acquire, break, restore, fork`, async () => {
    const { ok } = await connect(options);
    const box = (await ok("box_acquire", { memory_gib: 0.5 })).box.name;
    await ok("box_run", { box, command: "echo draft > notes" });
    await ok("box_snapshot", { box, name: "clean" });
    await ok("box_run", { box, command: "echo ruined > notes; sudo rm /usr/bin/cat" });
    const broken = await ok("box_run", { box, command: "cat notes" });
    assert.equal(broken.exitStatus, 127);

    const { undo } = await ok("box_restore", { box, snapshot: "clean", replace: true });
    assert.equal((await ok("box_run", { box, command: "cat notes" })).stdout, "draft\n");
    const fork = (await ok("box_fork", { box, snapshot: undo.id })).box.name;
    assert.equal((await ok("box_run", { box: fork, command: "head notes" })).stdout, "ruined\n");
    const machineId = async (box) =>
      (await ok("box_run", { box, command: "head /etc/machine-id" })).stdout;
    assert.notEqual(await machineId(box), await machineId(fork));
    await Promise.all([box, fork].map((box) => ok("box_release", { box })));
  });
}

test("a command is rolled back, forks come in numbers, and a secret is never shown", async () => {
  const { ok, call } = await connect({ thread: "trying" });
  const box = (await ok("box_acquire", {})).box.name;
  const run = (command, more) => ok("box_run", { box, command, ...more });
  const { job } = await run("touch left; until [ -e go ]; do sleep 0.02; done; false", {
    rollback_on_failure: true,
    wait_seconds: 0,
  });
  for (const command of ["true", "true", "true"]) await run(command, { snapshot: true });
  await call("box_run", { box, command: "touch go" });
  const failed = await ok("box_job", { box, job });
  assert.match(failed.notes.at(-1), /was rolled back/);
  assert.equal((await run("test -e left")).exitStatus, 1);

  assert.doesNotMatch(
    JSON.stringify(await ok("box_secret", { name: "KEY", value: "hush" })),
    /hush/,
  );
  const { boxes } = await ok("box_fork", { box, count: 2 });
  assert.equal((await run("printf $KEY", { box: boxes[1].id })).stdout, "hush");
  const { nodes } = await ok("box_tree", { box });
  assert.equal(nodes.filter(({ snapshot }) => !snapshot).length, 3);
  for (const each of [box, ...boxes.map(({ id }) => id)]) await ok("box_release", { box: each });
});

test("a client gets the tools, what each may do, and the skill", async () => {
  const { tools } = await agent.client.listTools();
  const marked = (hint) => tools.filter((tool) => tool.annotations[hint]).map((tool) => tool.name);
  assert.equal(tools.length, 26);
  const reading = [
    "box_list",
    "box_status",
    "box_snapshots",
    "box_tree",
    "box_diff",
    "box_files",
    "box_image_draft",
  ];
  assert.deepEqual(marked("readOnlyHint"), reading);
  const destroying = [
    "box_release",
    "box_run",
    "box_copy",
    "box_snapshot_delete",
    "box_restore",
    "box_get",
    "box_move",
    "box_image_set",
  ];
  assert.deepEqual(marked("destructiveHint"), destroying);
  assert.match(agent.client.getInstructions(), /^A box is.*Never answer/s);
  const [{ uri }] = (await agent.client.listResources()).resources;
  assert.match((await agent.client.readResource({ uri })).contents[0].text, /^---\nname: bb-box/);
});

test("what comes out of a snapshot stays in the workspace", async () => {
  await run("echo saved > kept-file");
  await agent.ok("box_snapshot", { box, name: "files" });
  const from = { box, snapshot: "files" };
  await agent.ok("box_get", { ...from, path: "kept-file", to: "." });
  assert.equal(readFileSync(join(workspace, "kept-file"), "utf8"), "saved\n");
  await agent.refused("box_get", { ...from, path: "kept-file", to: "../out" }, /outside/);
  await agent.refused("box_export", { ...from, to: "../out" }, /outside/);
  await agent.refused("box_export", { ...from, to: "kept-file" }, /exists/);
  await agent.refused("box_import", { from: "../out", name: "elk" }, /outside/);
  await agent.refused("box_import", { from: "kept-file", name: "elk" }, /not an exported snapshot/);
  await agent.ok("box_snapshot_delete", from);
});

test("the thread is named after the folder, and a namesake's is another", async () => {
  const [cwd, namesake] = [join(folder(), "app"), join(folder(), "app")];
  for (const path of [cwd, namesake]) mkdirSync(path);
  const { ok } = await connect({ cwd });
  const made = (await ok("box_acquire", { wait: false })).box;
  assert.match(made.thread, /^app-[0-9a-f]{8}$/);
  await ok("box_secret", { name: "OURS", value: "hush" });
  const seenFrom = async (cwd) => {
    const { ok } = await connect({ cwd });
    return [(await ok("box_list")).boxes.length, (await ok("box_secret")).secrets.length];
  };
  assert.deepEqual(await seenFrom(cwd), [1, 1]);
  assert.deepEqual(await seenFrom(namesake), [0, 0]);
  await until(
    "it is ready",
    async () => (await ok("box_status", { box: made.id })).box.state === "ready",
  );
  await ok("box_release", { box: made.name });
});

test("a command has stdin, a folder, both streams and limits", async () => {
  const done = await agent.ok("box_run", {
    box,
    command: "pwd; cat >&2; exit 3",
    cwd: "/etc",
    stdin: "雪",
  });
  assert.deepEqual([done.exitStatus, done.stdout, done.stderr], [3, "/etc\n", "雪"]);
  const long = await run("seq 1000000");
  assert.match(long, /^1\n2\n.*\[6856128 bytes left out\].*\n1000000\n$/s);
  assert.ok(long.length < 33_000);
  const late = { box, command: "echo began; sleep 901", timeout_seconds: 2 };
  await agent.refused("box_run", late, /ended after 2 s/);
  await agent.refused("box_run", { ...late, timeout_seconds: 3601 }, /from 1 to 3600/);
  await until("it has ended", async () => !(await isRunning(901)));
});

async function isRunning(seconds) {
  return (await run("cat /proc/[0-9]*/cmdline")).includes(`sleep\0${seconds}\0`);
}

test("a long command becomes a job, which any of the thread's clients can follow or end", async () => {
  const command = "echo began; until [ -e go ]; do sleep 0.05; done; echo ended";
  const { job, state } = await agent.ok("box_run", { box, command, wait_seconds: 0 });
  assert.equal(state, "running");
  await run("touch go");
  const other = await connect({ credential });
  assert.equal((await other.ok("box_job", { box, job })).stdout, "began\nended\n");

  const endless = await agent.ok("box_run", { box, command: "sleep 902", wait_seconds: 0 });
  await until("it runs", () => isRunning(902));
  assert.equal(
    (await agent.ok("box_job", { box, job: endless.job, cancel: true })).state,
    "cancelled",
  );
  await until("it has ended", async () => !(await isRunning(902)));
});

test("a call that is given up ends its command", async () => {
  const giveUp = new AbortController();
  const call = agent.call("box_run", { box, command: "sleep 903" }, { signal: giveUp.signal });
  await until("it runs", () => isRunning(903));
  giveUp.abort();
  await assert.rejects(call);
  await until("it has ended", async () => !(await isRunning(903)));
});

test("a copy goes both ways, and stays inside the workspace", async () => {
  mkdirSync(join(workspace, "src"));
  writeFileSync(join(workspace, "src/a b.txt"), "one");
  await agent.ok("box_copy", { box, direction: "to_box", from: "src" });
  await run("echo two >> 'src/a b.txt'");
  await agent.ok("box_copy", { box, direction: "from_box", from: "src", to: "back/" });
  assert.equal(readFileSync(join(workspace, "back/src/a b.txt"), "utf8"), "onetwo\n");

  const outside = folder();
  writeFileSync(join(outside, "private"), "mine");
  symlinkSync(outside, join(workspace, "out"));
  symlinkSync(join(outside, "new"), join(workspace, "dangling"));
  const ways = [
    `${outside}/private`,
    `../${basename(outside)}/private`,
    "out/private",
    "out",
    "dangling",
    "no/../../x",
  ];
  for (const path of ways) {
    await agent.refused(
      "box_copy",
      { box, direction: "to_box", from: path },
      /outside the workspace/,
    );
    await agent.refused(
      "box_copy",
      { box, direction: "from_box", from: "src/a b.txt", to: path },
      /outside the workspace/,
    );
  }
  assert.equal(readFileSync(join(outside, "private"), "utf8"), "mine");
  assert.ok(!existsSync(join(outside, "new")));
});

test("a draft reads the workspace, and nothing outside it", async () => {
  const [cwd, outside] = [folder(), folder()];
  mkdirSync(join(cwd, "app/.devcontainer/one"), { recursive: true });
  writeFileSync(join(cwd, "app/.devcontainer/one/devcontainer.json"), '{"dockerFile": "../Own"}');
  writeFileSync(join(cwd, "app/.devcontainer/Own"), "FROM debian:12\r\nRUN marker\r\n");
  writeFileSync(join(cwd, ".nvmrc"), "22");
  writeFileSync(join(outside, ".nvmrc"), "99.99");
  symlinkSync(`../../${basename(outside)}/.nvmrc`, join(cwd, "app/.nvmrc"));
  symlinkSync(outside, join(cwd, "out"));
  const { ok, refused } = await connect({ thread: "work", cwd });
  assert.match((await ok("box_image_draft")).script, /node@22/);
  const { script, left } = await ok("box_image_draft", { folder: "app" });
  assert.deepEqual({ script, left }, json("image", "draft", join(cwd, "app")));
  assert.match(script, /outside the project.*-c marker\n/s);
  for (const folder of ["out", "..", outside, "none"]) {
    await refused("box_image_draft", { folder }, /not a folder in the workspace/);
  }

  const above = await connect({ thread: "work", cwd: dirname(home) });
  const own = await above.ok("box_image_draft", { config: "home/controller/client.json" });
  assert.match(own.left[0].why, /BB Box's own folder/);
});

test("over HTTP a draft takes its files in the call, or a box", async () => {
  const { ok, refused } = await connect({ credential });
  const both = await ok("box_image_draft", { files: { "./.nvmrc": "20" }, box });
  assert.match(both.text, /node@20.*From the box/s);
  await refused("box_image_draft", {}, /no workspace/);
  await refused("box_image_draft", { files: { "../.nvmrc": "20" } }, /outside the project/);
  await refused("box_image_draft", { files: { ".nvmrc": 20 } }, /as its text/);
});

test("a copy never opens BB Box's home, even inside the workspace", async () => {
  const { refused } = await connect({ thread: "work", cwd: dirname(home) });
  for (const from of ["home/controller/client.json", "home", "."]) {
    await refused("box_copy", { box, direction: "to_box", from }, /BB Box's own folder/);
  }
  await run("mkdir -p home");
  for (const [from, to] of [
    ["home", "."],
    ["home/.", "."],
    ["src", "home"],
  ]) {
    await refused("box_copy", { box, direction: "from_box", from, to }, /BB Box's own folder/);
  }
});

test("over HTTP a copy carries content, and takes no path of this machine", async () => {
  const { ok, refused } = await connect({ credential });
  await ok("box_copy", {
    box,
    direction: "to_box",
    to: "new/bytes",
    content: "AP8=",
    base64: true,
  });
  assert.equal(await run("od -An -tx1 new/bytes"), " 00 ff\n");
  const back = await ok("box_copy", { box, direction: "from_box", from: "new/bytes" });
  assert.deepEqual([back.content, back.base64], ["AP8=", true]);
  await refused(
    "box_copy",
    { box, direction: "to_box", from: join(workspace, "src") },
    /no path outside/,
  );
  await refused(
    "box_copy",
    { box, direction: "from_box", from: "go", to: workspace },
    /no path outside/,
  );
  await run("head -c 1048577 /dev/zero > large");
  for (const from of ["large", "new"]) {
    await refused(
      "box_copy",
      { box, direction: "from_box", from },
      /a folder, or larger than 1 MiB/,
    );
  }
});

test("a fork of now checks first, and clears up after a refusal", async () => {
  const box = (await agent.ok("box_acquire", { name: "hen" })).box.name;
  const names = async () =>
    (await agent.ok("box_snapshots", { box })).snapshots.map(({ name }) => name);
  await agent.ok("box_fork", { box, name: "chick" });
  assert.deepEqual(await names(), ["for a fork"]);

  cli("option", "set", "general.snapshots.perBox=1");
  await agent.refused("box_fork", { box, name: "chick" }, /already a box named chick/);
  assert.deepEqual(await names(), ["for a fork"]);

  // Only the fork's own reset finds this out.
  await agent.ok("box_run", { box, command: "sudo install -D /dev/null /var/lib/tailscale/stuck" });
  const [stuck] =
    `${execFileSync("find", [process.env.BB_BOX_POOL, "-path", "*/tailscale/stuck"])}`.split("\n");
  execFileSync("chattr", ["+i", stuck]);
  await agent.refused(
    "box_fork",
    { box },
    /"for a fork \(2\)" was deleted.*limit, so "for a fork" was deleted/,
  );
  assert.deepEqual(await names(), []);

  await agent.ok("box_snapshot", { box, name: "last" });
  await agent.ok("box_run", { box, command: "sudo bb-box-identity unarm" });
  await agent.refused("box_fork", { box }, /hen is not fork-safe/);
  assert.deepEqual(await names(), ["last"]);
  cli("option", "unset", "general.snapshots.perBox");
});

test("the form", async (t) => {
  const YES = { action: "accept", content: { restore: true } };
  const restore = { box, snapshot: "asked", replace: true };
  await run("echo before > state");
  await agent.ok("box_snapshot", { box, name: "asked" });
  cli("option", "set", "general.snapshots.agentsRestore=false", "general.snapshots.perBox=9");
  t.after(() =>
    cli("option", "unset", "general.snapshots.agentsRestore", "general.snapshots.perBox"),
  );

  await t.test("a client without forms gets the person's command", async () => {
    await run("echo after > state");
    const { next } = await agent.refused("box_restore", restore, /needs the person's yes/);
    cli(...next.split("bb-box ")[1].split(" "));
    assert.equal(await run("cat state"), "before\n");
  });

  for (const [way, options] of Object.entries(WAYS)) {
    await t.test(`over ${way} only a yes restores, and a changed plan asks again`, async () => {
      await run("echo after > state");
      const asked = [];
      const replies = [
        () => ({ action: "cancel" }),
        () => ({ action: "accept", content: { restore: false } }),
        () => cli("snapshot", "take", box, "--thread", "work") && YES,
        () => YES,
      ];
      const { ok } = await connect({
        ...options,
        form: ({ message }) => replies[asked.push(message) - 1](),
      });
      assert.equal((await ok("box_restore", restore)).restored, false);
      assert.equal((await ok("box_restore", restore)).restored, false);
      assert.equal(await run("cat state"), "after\n");

      assert.match((await ok("box_restore", restore)).text, /on a yes given in work/);
      assert.equal(await run("cat state"), "before\n");
      assert.match(asked[0], /^Restore fox to "asked"\?.*as an undo/s);
      assert.match(asked[3], /has changed since/);
    });
  }
  assert.equal(
    json("log", box, "--thread", "work").filter(({ text }) => /on a yes given in work/.test(text))
      .length,
    4,
  );

  await t.test("a restart restores nothing", async () => {
    await run("echo after > state");
    const form = () => {
      cli("down");
      cli("up");
      return YES;
    };
    const { refused } = await connect({ thread: "work", form });
    await refused("box_restore", restore, /nothing was restored/);
    assert.equal(await run("cat state"), "after\n");
  });
});

test("wrong arguments are named, and nothing is done", async () => {
  await agent.refused("box_run", { box }, /missing field `command`/);
  await agent.refused("box_run", { box, command: 7 }, /command: invalid type/);
  await agent.refused(
    "box_restore",
    { box, snapshot: "x", replace: true, force: true },
    /unknown field `force`/,
  );
  await agent.refused("box_restore", { box, snapshot: "x", replace: false }, /replace: true/);
  await agent.refused("box_snapshot", { box, name: "n".repeat(61) }, /at most 60 characters/);
  await agent.refused(
    "box_run",
    { box, command: "cat", stdin: "x".repeat(5 << 20) },
    /larger than 4 MiB/,
  );
  await assert.rejects(agent.call("box_thread", { box, prompt: "" }), /no such tool/);
});

test("stdio goes on after malformed and oversized lines", async (t) => {
  const server = spawn(program, ["mcp", "--thread", "work"]);
  t.after(() => server.kill());
  const request = (id, method, params) => JSON.stringify({ jsonrpc: "2.0", id, method, params });
  const hello = {
    protocolVersion: "2025-06-18",
    capabilities: {},
    clientInfo: { name: "t", version: "1" },
  };
  const lines = [
    request(1, "initialize", hello),
    JSON.stringify({ jsonrpc: "2.0", method: "notifications/initialized" }),
    "{not json",
    request(2, "tools/call", { name: 7 }),
    request(3, "tools/call", { name: "box_list", arguments: { pad: "x".repeat(17 << 20) } }),
    request(4, "tools/call", { name: "box_list" }),
  ];
  server.stdin.write(`${lines.join("\r\n")}\n`);
  const replies = new Map();
  createInterface(server.stdout).on("line", (line) =>
    replies.set(JSON.parse(line).id, JSON.parse(line)),
  );
  await until("all are answered", () => [2, 3, 4].every((id) => replies.has(id)));
  assert.ok(replies.get(2).error && replies.get(3).error);
  assert.match(replies.get(4).result.content[0].text, /fox/);
});

test("HTTP goes on after malformed and oversized calls, and serves no web page", async () => {
  const post = (body, more) => {
    const headers = {
      authorization: `Bearer ${credential}`,
      "content-type": "application/json",
      accept: "application/json, text/event-stream",
      ...more,
    };
    return fetch(`${connection().url}/mcp`, { method: "POST", headers, body }).then(
      ({ status }) => status,
    );
  };
  assert.ok([400, 415].includes(await post("{not json")));
  assert.equal(await post(`"${"x".repeat((4 << 20) + 1)}"`), 413);
  assert.equal(await post("{}", { origin: "http://localhost:1" }), 403);
  assert.equal(await post("{}", { authorization: "Bearer wrong" }), 401);
  await (await connect({ credential })).ok("box_list");
});

test("the OpenAPI document has each call, and refers only to what it holds", async () => {
  const document = await (await fetch(`${connection().url}/v1/openapi.json`)).json();
  for (const [, path] of JSON.stringify(document).matchAll(/"\$ref":"#\/([^"]*)"/g)) {
    assert.ok(
      path.split("/").reduce((part, key) => part?.[key], document),
      path,
    );
  }
  const TAKE_NO_JSON = ["/v1/backup", "/v1/snapshots/import"];
  assert.match((await api(TAKE_NO_JSON[1], 7)).body.message, /not an exported snapshot/);
  for (const path of Object.keys(document.paths).filter((path) => !TAKE_NO_JSON.includes(path))) {
    assert.equal((await api(path, 7)).status, 400, path);
  }
});
